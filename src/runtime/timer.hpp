#pragma once

#include <belay/detail/ref.hpp>
#include <belay/duration.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace belay::detail {

using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;
constexpr TimePoint never = TimePoint::max();

/// Saturates at `never`.
constexpr TimePoint after(TimePoint start, Duration delay) noexcept {
    if (delay <= Duration::zero()) return start;
    return delay >= never - start ? never : start + delay;
}

class TimerQueue;

/// Calls back once per start, unless it is stopped or destroyed first. The callback may do either.
class BELAY_API Timer : Immovable {
public:
    explicit Timer(std::function<void()> on_expiry) noexcept : on_expiry_(std::move(on_expiry)) {}
    ~Timer() { stop(); }

    void stop() noexcept;
    TimePoint deadline() const noexcept;

private:
    friend class TimerQueue;

    std::function<void()> on_expiry_;
    TimerQueue* queue_ = nullptr;
    std::uint32_t position_ = 0;
    bool sorted_ = false;
};

/// A binary heap in which every timer knows its place, so that stopping one is as cheap as starting it.
///
/// Most timers are timeouts, and are stopped long before they are due. So once the heap is of some size, new
/// ones wait unsorted beside it, until the first of those may be due.
class TimerQueue : Immovable {
public:
    TimerQueue() = default;
    ~TimerQueue();

    void start(Timer& timer, TimePoint deadline);
    void stop(Timer& timer) noexcept;
    /// No timer is due before this. With many timers, it may be the deadline of one that has been stopped.
    TimePoint earliest() const noexcept {
        return heap_.empty() ? unsorted_from_ : std::min(heap_.front().deadline, unsorted_from_);
    }
    TimePoint deadline_of(const Timer& timer) const noexcept {
        return (timer.sorted_ ? heap_ : unsorted_)[timer.position_].deadline;
    }
    /// Returns how many expired.
    std::size_t expire(TimePoint now);

private:
    // The keys are here rather than in the timers, which are scattered over memory.
    struct Entry {
        TimePoint deadline;
        std::size_t sequence;  // Equal deadlines expire in the order started.
        Timer* timer;

        bool sooner_than(const Entry& other) const noexcept {
            return deadline != other.deadline ? deadline < other.deadline : sequence < other.sequence;
        }
    };

    void add_to_heap(Entry entry);
    void sift(Entry entry, std::size_t position) noexcept;

    std::vector<Entry> heap_;
    std::vector<Entry> unsorted_;
    TimePoint unsorted_from_ = never;
    std::size_t started_ = 0;
};

}  // namespace belay::detail
