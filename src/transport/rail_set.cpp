#include "transport/rail_set.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

using Order = RailTraits::Order;

MemoryRange destination_of(const RailRequest& request, const Extent& extent) noexcept {
    return {VirtualAddress{request.key->address + extent.remote}, extent.size};
}

}  // namespace

RailSet::RailSet(Loop& loop, Rail* rail, RailEvents& events)
    : loop_(loop),
      rail_(rail),
      traits_(rail != nullptr ? rail->traits() : RailTraits{}),
      ring_(std::make_unique<Record[]>(traits_.max_requests + 1)),
      ring_end_(&ring_[traits_.max_requests] + 1),
      oldest_(ring_.get()),
      next_(ring_.get()),
      quiesce_timer_([this, &events] {
          quiesce();
          events.on_rail_progress();
      }) {
    if (rail == nullptr) return;
    rail->report_to(events);
    publish();
}

// ---- Posting

bool RailSet::has_room(Verb verb) noexcept {
    return after(next_) != oldest_ &&
           bytes_in_flight_.load(std::memory_order_relaxed) < max_bytes_in_flight &&
           (verb == Verb::read || checked_writes_ == 0);
}

Posted RailSet::post(const RailRequest& request) {
    if (!has_room(request.verb)) return Posted::later;
    next_->verb = request.verb;
    next_->size = 0;
    for (const Extent& extent : request.extents) next_->size += static_cast<std::uint32_t>(extent.size);
    const bool ordered = request.verb == Verb::read || traits_.order == Order::writes_and_atomics;
    return ordered ? rail_->post(request, next_) : post_unordered(request);
}

Posted RailSet::post_copy(const RailCopy& copy) noexcept {
    if (!has_room(copy.verb) || !traits_.reaches(*copy.region)) return Posted::later;
    if (copy.extent.size == 0 || copy.extent.size > traits_.max_request_bytes) return Posted::later;
    if (copy.verb == Verb::write && traits_.order != Order::writes_and_atomics) return Posted::later;
    Record& record = *next_;
    record.verb = copy.verb;
    record.size = static_cast<std::uint32_t>(copy.extent.size);
    record.memory.cover({copy.extent.local, copy.extent.size}, copy.verb == Verb::read);
    const Posted posted = rail_->post_copy(copy, &record);
    if (posted != Posted::pending) static_cast<void>(record.memory.release());
    return posted;
}

Posted RailSet::post_unordered(const RailRequest& request) {
    if (destinations_.size() >= traits_.max_requests || could_overtake(request)) return Posted::later;
    const Posted posted = rail_->post(request, next_);
    if (posted != Posted::pending) return posted;
    for (const Extent& extent : request.extents)
        destinations_.push_back({next_, destination_of(request, extent)});
    return posted;
}

bool RailSet::could_overtake(const RailRequest& request) noexcept {
    return std::ranges::any_of(destinations_, [&](const Destination& earlier) {
        const bool both_write = request.verb == Verb::write && earlier.record->verb == Verb::write;
        if (both_write && traits_.order == Order::writes) return false;
        return std::ranges::any_of(request.extents, [&](const Extent& extent) {
            return earlier.range.overlaps(destination_of(request, extent));
        });
    });
}

void RailSet::add(void* context, bool whole_operation) noexcept {
    next_->context = context;
    next_->whole_operation = whole_operation;
    bytes_in_flight_.store(bytes_in_flight_.load(std::memory_order_relaxed) + next_->size,
                           std::memory_order_relaxed);
    next_ = after(next_);
}

bool RailSet::begin_checked_write() noexcept {
    if (traits_.frames_overtake && !idle()) return false;
    ++checked_writes_;
    return true;
}

// ---- Retiring

void RailSet::retire() noexcept {
    Record& record = *std::exchange(oldest_, after(oldest_));
    record.status = Completion::pending;
    while (!destinations_.empty() && destinations_.front().record == &record) destinations_.pop_front();
    loop_.discard(record.memory.release());
    bytes_in_flight_.store(bytes_in_flight_.load(std::memory_order_relaxed) - record.size,
                           std::memory_order_release);
}

void RailSet::quiesce() noexcept {
    if (rail_ != nullptr && !rail_->quiesce())
        return loop_.start_after(quiesce_timer_, quiesce_backoff_.next());
    rail_ = nullptr;
    for_each_record([](Record& record) {
        if (record.status == Completion::pending) record.status = Completion::failed;
    });
}

bool RailSet::build(const Loop& loop, MemoryRange range) {
    if (bytes_in_flight_.load(std::memory_order_acquire) == 0) return true;
    for (Record& record : std::span(ring_.get(), ring_end_)) {
        if (!record.memory.range().overlaps(range)) continue;
        if (&loop != &loop_) return false;
        record.memory.build();
    }
    return true;
}

}  // namespace belay::detail
