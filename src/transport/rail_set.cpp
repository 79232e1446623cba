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
      oldest_(ring_.get()),
      next_(ring_.get()),
      quiesce_timer_([this, &events] {
          quiesce();
          events.on_rail_progress();
      }) {
    for (Record& record : ring()) record.next = &record == &ring().back() ? ring_.get() : &record + 1;
    set_checked_writes(0);
    if (rail == nullptr) return;
    rail->report_to(events);
    publish();
}

// ---- Posting

Posted RailSet::post(const RailRequest& request, std::size_t size) {
    if (!has_room(request.verb)) return Posted::later;
    next_->verb = request.verb;
    next_->size = size;
    const bool ordered = request.verb == Verb::read || traits_.order == Order::writes_and_atomics;
    return ordered ? rail_->post(request, next_) : post_unordered(request);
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

bool RailSet::begin_checked_write() noexcept {
    if (traits_.frames_overtake && !idle()) return false;
    set_checked_writes(checked_writes_ + 1);
    return true;
}

void RailSet::end_checked_write() noexcept { set_checked_writes(checked_writes_ - 1); }

void RailSet::set_checked_writes(std::size_t count) noexcept {
    checked_writes_ = count;
    max_ordered_write_ =
        count == 0 && traits_.order == Order::writes_and_atomics ? traits_.max_request_bytes : 0;
}

// ---- Retiring

void RailSet::retire() noexcept {
    while (!destinations_.empty() && destinations_.front().record == oldest_) destinations_.pop_front();
    retire_copy(*oldest_);
}

void RailSet::quiesce() noexcept {
    if (rail_ != nullptr && !rail_->quiesce())
        return loop_.start_after(quiesce_timer_, quiesce_backoff_.next());
    rail_ = nullptr;
    for_each_pending([](Record& record) {
        if (record.status == Completion::pending) record.status = Completion::failed;
    });
}

bool RailSet::build(const Loop& loop, MemoryRange range) {
    if (!active_.load(std::memory_order_acquire)) return true;
    for (Record& record : ring()) {
        if (!record.memory.range().overlaps(range)) continue;
        if (&loop != &loop_) return false;
        record.memory.build();
    }
    return true;
}

}  // namespace belay::detail
