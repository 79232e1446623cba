#include "drivers/verbs/receive_queue.hpp"

namespace belay::detail::verbs {

namespace {

// Beyond those that are posted, slots are being delivered, are held by half-received messages, or are lost.
constexpr std::size_t most_extra_slots = 256;
constexpr std::size_t slots_per_growth = 8;

}  // namespace

ReceiveQueue::ReceiveQueue(std::shared_ptr<CompletionQueue> completions, std::size_t most_shared)
    : completions_(std::move(completions)), slots_(completions_->device()) {
    const Device& device = completions_->device();
    if (most_shared > 0 && device.attributes().max_srq > 0) {
        const auto deepest = static_cast<std::size_t>(device.attributes().max_srq_wr);
        most_shared_ = std::min(most_shared, deepest / 2);
        capacity_ = std::min(most_shared_ + most_extra_slots, deepest);
        ibv_srq_init_attr attributes{};
        attributes.attr.max_wr = static_cast<std::uint32_t>(capacity_);
        attributes.attr.max_sge = 1;
        // A device that cannot make one after all still works without.
        shared_.reset(ibv_create_srq(device.domain(), &attributes));
    }
    id_ = completions_->join(*this, 0);
}

void ReceiveQueue::attach(const QueuePair& queue_pair, Receiver& receiver) {
    const std::size_t count = receivers_.size() + 1;
    std::size_t wanted = count * queue_pair.settings().receives;
    if (shared_) {
        // Each queue pair may take one with it, which must not leave the rest with none.
        wanted = std::min(std::max(std::min(wanted, most_shared_), count + 1), capacity_ - 1);
    } else {
        only_queue_pair_ = &queue_pair;
        capacity_ = wanted + 1;
    }
    receives_.resize(capacity_);
    slots_.grow_to(wanted + 1);
    wanted_ = std::max(wanted_, static_cast<std::uint32_t>(wanted));
    refill();
    if (failure_ != 0) device_failure(completions_->device().name(), "post a receive", failure_).raise();
    receivers_[queue_pair.endpoint().number] = &receiver;
}

void ReceiveQueue::detach(const QueuePair& queue_pair, const Receiver& receiver) noexcept {
    const auto known = receivers_.find(queue_pair.endpoint().number);
    if (known == receivers_.end() || known->second != &receiver) return;
    receivers_.erase(known);
    recent_ = {};
    if (shared_) return completions_->set_aside();
    wanted_ = 0;
}

[[gnu::flatten]] void ReceiveQueue::on_completion(const ibv_wc& completion) {
    Receive& receive = receives_[CompletionQueue::sequence_of(completion)];
    if (completion.status != IBV_WC_SUCCESS || receive.sequence != used_ || next_ - used_ != wanted_ ||
        spare_ == nullptr || failure_ != 0 || completion.qp_num != recent_.first)
        return on_unusual_completion(completion, receive);
    ++used_;
    post(*std::exchange(spare_, nullptr));
    deliver(completion, receive);
}

void ReceiveQueue::on_unusual_completion(const ibv_wc& completion, Receive& receive) {
    if (static_cast<std::int32_t>(receive.sequence - used_) >= 0) used_ = receive.sequence + 1;
    // A queue pair that has failed would only flush another.
    if (completion.status != IBV_WC_SUCCESS && !shared_) wanted_ = 0;
    refill();
    if (completion.qp_num == recent_.first || look_up(completion.qp_num)) {
        deliver(completion, receive);
    } else {
        give_back(receive);
    }
    refill();
}

void ReceiveQueue::deliver(const ibv_wc& completion, Receive& receive) {
    recent_.second->on_received(completion,
                                {receive.slot->data, std::min<std::size_t>(completion.byte_len, Slot::size)});
    if (spare_ != nullptr) return give_back(receive);
    spare_ = &receive;
}

void ReceiveQueue::give_back(Receive& receive) noexcept { slots_.give_back(*receive.slot); }

bool ReceiveQueue::look_up(std::uint32_t queue_pair) noexcept {
    const auto known = receivers_.find(queue_pair);
    if (known != receivers_.end()) recent_ = *known;
    return known != receivers_.end();
}

void ReceiveQueue::refill() noexcept {
    while (next_ - used_ < wanted_ && failure_ == 0) {
        Slot* slot = spare_ != nullptr ? std::exchange(spare_, nullptr)->slot : slots_.take();
        if (slot == nullptr) slot = grow();
        if (slot == nullptr) return;
        post(prepare(*slot));
    }
}

Slot* ReceiveQueue::grow() noexcept try {
    slots_.grow_to(std::min(slots_.size() + slots_per_growth, capacity_));
    return slots_.take();
} catch (const Exception&) {
    return nullptr;  // Fewer receives will do.
}

ReceiveQueue::Receive& ReceiveQueue::prepare(Slot& slot) noexcept {
    Receive& receive = receives_[slot.index];
    const std::uint64_t id = CompletionQueue::work_request_id(id_ | CompletionQueue::receive_bit, slot.index);
    return receive = {{id, nullptr, &receive.part, 1}, slot.first(Slot::size), &slot};
}

void ReceiveQueue::post(Receive& receive) noexcept {
    receive.sequence = next_++;
    failure_ = shared_ ? ibv_post_srq_recv(shared_.get(), &receive.request, &refused_)
                       : ibv_post_recv(only_queue_pair_->get(), &receive.request, &refused_);
}

}  // namespace belay::detail::verbs
