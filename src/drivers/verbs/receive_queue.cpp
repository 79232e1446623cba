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
    posted_.resize(capacity_);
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
    const auto [slot, sequence] = posted_[CompletionQueue::sequence_of(completion)];
    if (static_cast<std::int32_t>(sequence - used_) >= 0) used_ = sequence + 1;
    // A queue pair that has failed would only flush another.
    if (completion.status != IBV_WC_SUCCESS && !shared_) wanted_ = 0;
    refill();
    if (completion.qp_num == recent_.first || look_up(completion.qp_num))
        recent_.second->on_received(completion,
                                    {slot->data, std::min<std::size_t>(completion.byte_len, Slot::size)});
    slots_.give_back(*slot);
    if (next_ - used_ < wanted_) [[unlikely]]
        refill();
}

bool ReceiveQueue::look_up(std::uint32_t queue_pair) noexcept {
    const auto known = receivers_.find(queue_pair);
    if (known != receivers_.end()) recent_ = *known;
    return known != receivers_.end();
}

void ReceiveQueue::refill() noexcept {
    while (next_ - used_ < wanted_ && failure_ == 0) {
        Slot* slot = slots_.take();
        if (slot == nullptr) slot = grow();
        if (slot == nullptr) return;
        post(*slot);
    }
}

Slot* ReceiveQueue::grow() noexcept try {
    slots_.grow_to(std::min(slots_.size() + slots_per_growth, capacity_));
    return slots_.take();
} catch (const Exception&) {
    return nullptr;  // Fewer receives will do.
}

void ReceiveQueue::post(Slot& slot) noexcept {
    posted_[slot.index] = {&slot, next_++};
    const std::uint64_t id = CompletionQueue::work_request_id(id_ | CompletionQueue::receive_bit, slot.index);
    ibv_sge part = slot.first(Slot::size);
    ibv_recv_wr request{id, nullptr, &part, 1};
    ibv_recv_wr* refused = nullptr;
    failure_ = shared_ ? ibv_post_srq_recv(shared_.get(), &request, &refused)
                       : ibv_post_recv(only_queue_pair_->get(), &request, &refused);
}

}  // namespace belay::detail::verbs
