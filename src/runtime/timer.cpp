#include "runtime/timer.hpp"

namespace belay::detail {

void Timer::stop() noexcept {
    if (queue_ != nullptr) queue_->stop(*this);
}

TimePoint Timer::deadline() const noexcept { return queue_ != nullptr ? queue_->deadline_of(*this) : never; }

TimerQueue::~TimerQueue() {
    for (const Entry& entry : heap_) entry.timer->queue_ = nullptr;
}

void TimerQueue::start(Timer& timer, TimePoint deadline) {
    timer.stop();
    if (deadline == never) return;
    heap_.push_back({deadline, started_++, &timer});
    timer.queue_ = this;
    sift(heap_.back(), heap_.size() - 1);
}

void TimerQueue::stop(Timer& timer) noexcept {
    timer.queue_ = nullptr;
    const Entry last = heap_.back();
    heap_.pop_back();
    if (last.timer != &timer) sift(last, timer.position_);
}

std::size_t TimerQueue::expire(TimePoint now) {
    std::size_t expired = 0;
    while (earliest() <= now) {
        Timer& timer = *heap_.front().timer;
        stop(timer);
        const std::function<void()> callback = timer.on_expiry_;  // It may destroy the timer.
        callback();
        ++expired;
    }
    return expired;
}

// Moves the hole at `position` up or down to where `entry` belongs, and fills it.
void TimerQueue::sift(Entry entry, std::size_t position) noexcept {
    const auto fill_from = [&](std::size_t other) {
        heap_[position] = heap_[other];
        heap_[position].timer->position_ = position;
        position = other;
    };
    while (position > 0 && entry.sooner_than(heap_[(position - 1) / 2])) fill_from((position - 1) / 2);
    for (std::size_t child = (2 * position) + 1; child < heap_.size(); child = (2 * position) + 1) {
        if (child + 1 < heap_.size() && heap_[child + 1].sooner_than(heap_[child])) ++child;
        if (!heap_[child].sooner_than(entry)) break;
        fill_from(child);
    }
    heap_[position] = entry;
    entry.timer->position_ = position;
}

}  // namespace belay::detail
