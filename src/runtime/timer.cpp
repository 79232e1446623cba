#include "runtime/timer.hpp"

namespace belay::detail {

void Timer::stop() noexcept {
    if (queue_ != nullptr) queue_->stop(*this);
}

TimePoint Timer::deadline() const noexcept { return queue_ != nullptr ? queue_->deadline_of(*this) : never; }

TimerQueue::~TimerQueue() {
    for (const Entry& entry : heap_) entry.timer->queue_ = nullptr;
    for (const Entry& entry : unsorted_) entry.timer->queue_ = nullptr;
}

void TimerQueue::start(Timer& timer, TimePoint deadline) {
    constexpr std::size_t small_heap = 32;
    timer.stop();
    if (deadline == never) return;
    const Entry entry{deadline, started_++, &timer};
    if (heap_.size() < small_heap) {
        add_to_heap(entry);
    } else {
        timer.position_ = static_cast<std::uint32_t>(unsorted_.size());
        timer.sorted_ = false;
        unsorted_.push_back(entry);
        unsorted_from_ = std::min(unsorted_from_, deadline);
    }
    timer.queue_ = this;
}

void TimerQueue::add_to_heap(Entry entry) {
    heap_.push_back(entry);
    entry.timer->sorted_ = true;
    sift(entry, heap_.size() - 1);
}

void TimerQueue::stop(Timer& timer) noexcept {
    timer.queue_ = nullptr;
    std::vector<Entry>& entries = timer.sorted_ ? heap_ : unsorted_;
    const Entry last = entries.back();
    entries.pop_back();
    if (unsorted_.empty()) unsorted_from_ = never;
    if (last.timer == &timer) return;
    if (timer.sorted_) return sift(last, timer.position_);
    unsorted_[timer.position_] = last;
    last.timer->position_ = timer.position_;
}

std::size_t TimerQueue::expire(TimePoint now) {
    std::size_t expired = 0;
    while (earliest() <= now) {
        if (unsorted_from_ <= now) {
            for (; !unsorted_.empty(); unsorted_.pop_back()) add_to_heap(unsorted_.back());
            unsorted_from_ = never;
            continue;
        }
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
        heap_[position].timer->position_ = static_cast<std::uint32_t>(position);
        position = other;
    };
    while (position > 0 && entry.sooner_than(heap_[(position - 1) / 2])) fill_from((position - 1) / 2);
    for (std::size_t child = (2 * position) + 1; child < heap_.size(); child = (2 * position) + 1) {
        if (child + 1 < heap_.size() && heap_[child + 1].sooner_than(heap_[child])) ++child;
        if (!heap_[child].sooner_than(entry)) break;
        fill_from(child);
    }
    heap_[position] = entry;
    entry.timer->position_ = static_cast<std::uint32_t>(position);
}

}  // namespace belay::detail
