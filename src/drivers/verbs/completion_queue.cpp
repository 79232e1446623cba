#include "drivers/verbs/completion_queue.hpp"

#include <fcntl.h>

namespace belay::detail::verbs {

namespace {

constexpr int sink_shift = 32;

}  // namespace

CompletionQueue::CompletionQueue(Loop& loop, std::shared_ptr<Device> device, std::size_t capacity)
    : loop_(loop),
      device_(std::move(device)),
      capacity_(capacity),
      channel_(ibv_create_comp_channel(device_->context())),
      watch_([this](std::uint32_t) { on_event(); }) {
    if (!channel_) device_failure(device_->name(), "make a completion channel").raise();
    queue_.reset(ibv_create_cq(device_->context(), static_cast<int>(capacity_), nullptr, channel_.get(), 0));
    if (!queue_) device_failure(device_->name(), "make a completion queue").raise();
    fcntl(channel_->fd, F_SETFL, fcntl(channel_->fd, F_GETFL) | O_NONBLOCK);
    watch_.start(loop.reactor(), channel_->fd, EPOLLIN);
    wake();
}

std::uint64_t CompletionQueue::join(CompletionSink& sink, std::size_t entries) {
    drain();  // those who left may have entries in it still
    sinks_.emplace(++last_sink_, &sink);
    reserved_ += entries;
    return std::uint64_t{last_sink_} << sink_shift;
}

void CompletionQueue::leave(std::uint64_t id, std::size_t entries) noexcept {
    if (sinks_.erase(static_cast<std::uint32_t>(id >> sink_shift)) != 0) reserved_ -= entries;
    recent_ = {};
}

void CompletionQueue::drain() {
    for (std::size_t total = 0, count = 1; count > 0 && total <= capacity_; total += count) count = poll();
}

std::size_t CompletionQueue::poll() {
    fetch();
    const std::size_t count = std::exchange(fetched_, 0);
    for (const ibv_wc& completion : std::span(batch_).first(count)) {
        const auto number = static_cast<std::uint32_t>(completion.wr_id >> sink_shift);
        if (number != recent_.first) look_up(number);
        if (recent_.second != nullptr) recent_.second->on_completion(completion);
    }
    return count;
}

void CompletionQueue::look_up(std::uint32_t number) noexcept {
    const auto sink = sinks_.find(number);
    recent_ = {number, sink != sinks_.end() ? sink->second : nullptr};
}

// A notification ignores what is queued already, so look once more after asking for it.
bool CompletionQueue::arm() {
    if (ibv_req_notify_cq(get(), 0) != 0) return false;
    fetch();
    return fetched_ == 0;
}

void CompletionQueue::fetch() noexcept {
    if (fetched_ > 0) return;
    const int count = ibv_poll_cq(get(), static_cast<int>(batch_.size()), batch_.data());
    fetched_ = static_cast<std::size_t>(std::max(0, count));
}

void CompletionQueue::on_event() noexcept {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel_.get(), &queue, &context) == 0) ibv_ack_cq_events(queue, 1);
    wake();
}

}  // namespace belay::detail::verbs
