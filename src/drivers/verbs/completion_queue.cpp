#include "drivers/verbs/completion_queue.hpp"

#include <fcntl.h>

namespace belay::detail::verbs {

CompletionQueue::CompletionQueue(Loop& loop, std::shared_ptr<Device> device, std::size_t capacity)
    : loop_(loop),
      device_(std::move(device)),
      capacity_(capacity),
      channel_(ibv_create_comp_channel(device_->context())) {
    if (!channel_) device_failure(device_->name(), "make a completion channel").raise();
    queue_.reset(ibv_create_cq(device_->context(), static_cast<int>(capacity_), nullptr, channel_.get(), 0));
    if (!queue_) device_failure(device_->name(), "make a completion queue").raise();
    fcntl(channel_->fd, F_SETFL, fcntl(channel_->fd, F_GETFL) | O_NONBLOCK);
    watch_.start(loop.reactor(), channel_->fd, EPOLLIN);
    wake();
}

std::uint32_t CompletionQueue::join(CompletionSink& sink, std::size_t entries) {
    drain();  // Sinks that have left may still have entries in the queue.
    sinks_.emplace(++last_sink_, &sink);
    reserved_ += entries;
    return last_sink_;
}

void CompletionQueue::leave(std::uint32_t id, std::size_t entries) noexcept {
    if (sinks_.erase(id) != 0) reserved_ -= entries;
    recent_ = previous_ = {};
}

void CompletionQueue::drain() {
    const std::size_t most = capacity_ + set_aside_.size();
    for (std::size_t total = 0, count = 1; count > 0 && total <= most; total += count) count = poll();
}

void CompletionQueue::set_aside() {
    ibv_wc completion{};
    for (std::size_t left = capacity_; left > 0 && ibv_poll_cq(get(), 1, &completion) == 1; --left)
        set_aside_.push_back(completion);
    has_set_aside_ = !set_aside_.empty();
    if (has_set_aside_) wake();
}

int CompletionQueue::take_set_aside() noexcept {
    const auto count = static_cast<int>(std::min(set_aside_.size(), batch_.size()));
    std::copy_n(set_aside_.begin(), count, batch_.begin());
    set_aside_.erase(set_aside_.begin(), set_aside_.begin() + count);
    has_set_aside_ = !set_aside_.empty();
    return count;
}

std::size_t CompletionQueue::poll() {
    if (has_set_aside_) return deliver(take_set_aside());
    const int count = ibv_poll_cq(get(), static_cast<int>(batch_.size()), batch_.data());
    if (count != 1 || sink_of(batch_.front()) != recent_.first) return deliver(count);
    recent_.second->on_completion(batch_.front());
    return 1;
}

std::size_t CompletionQueue::deliver(int count) {
    if (count <= 0) return std::exchange(delivered_by_arm_, 0);
    for (const ibv_wc& completion : std::span(batch_.data(), static_cast<std::size_t>(count))) {
        const std::uint32_t id = sink_of(completion);
        if (id == recent_.first || look_up(id)) recent_.second->on_completion(completion);
    }
    return static_cast<std::size_t>(count);
}

// A connection's sends and its receives have a sink each, so the last two are remembered.
bool CompletionQueue::look_up(std::uint32_t id) noexcept {
    std::swap(recent_, previous_);
    if (id == recent_.first) return true;
    const auto sink = sinks_.find(id);
    if (sink != sinks_.end()) recent_ = *sink;
    return sink != sinks_.end();
}

// A notification ignores the completions that are queued already, so this looks once more after asking.
bool CompletionQueue::arm() {
    if (ibv_req_notify_cq(get(), 0) != 0) return false;
    delivered_by_arm_ = poll();
    return delivered_by_arm_ == 0;
}

void CompletionQueue::on_event() noexcept {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel_.get(), &queue, &context) == 0) ibv_ack_cq_events(queue, 1);
    wake();
}

}  // namespace belay::detail::verbs
