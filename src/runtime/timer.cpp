#include "runtime/timer.hpp"

#include <tuple>

namespace belay::detail {

void Timer::stop() noexcept {
    if (queue_ != nullptr) queue_->stop(*this);
}

TimerQueue::~TimerQueue() {
    for (Timer* timer : heap_) timer->queue_ = nullptr;
}

void TimerQueue::start(Timer& timer, TimePoint deadline) {
    timer.stop();
    if (deadline == never) return;
    heap_.push_back(&timer);
    timer.queue_ = this;
    timer.deadline_ = deadline;
    timer.sequence_ = started_++;
    settle(&timer, heap_.size() - 1);
}

void TimerQueue::stop(Timer& timer) noexcept {
    timer.queue_ = nullptr;
    Timer* last = heap_.back();
    heap_.pop_back();
    if (last != &timer) settle(last, timer.position_);
}

std::size_t TimerQueue::expire(TimePoint now) {
    std::size_t expired = 0;
    while (earliest() <= now) {
        Timer& timer = *heap_.front();
        stop(timer);
        const std::function<void()> callback = timer.on_expiry_;  // which may destroy the timer
        callback();
        ++expired;
    }
    return expired;
}

bool TimerQueue::sooner(const Timer* first, const Timer* second) noexcept {
    return std::tie(first->deadline_, first->sequence_) < std::tie(second->deadline_, second->sequence_);
}

// Moves the hole at `position` up or down to where `timer` belongs, and fills it.
void TimerQueue::settle(Timer* timer, std::size_t position) noexcept {
    const auto fill_from = [&](std::size_t other) {
        heap_[position] = heap_[other];
        heap_[position]->position_ = position;
        position = other;
    };
    while (position > 0 && sooner(timer, heap_[(position - 1) / 2])) fill_from((position - 1) / 2);
    for (std::size_t child = (2 * position) + 1; child < heap_.size(); child = (2 * position) + 1) {
        if (child + 1 < heap_.size() && sooner(heap_[child + 1], heap_[child])) ++child;
        if (!sooner(heap_[child], timer)) break;
        fill_from(child);
    }
    heap_[position] = timer;
    timer->position_ = position;
}

}  // namespace belay::detail
