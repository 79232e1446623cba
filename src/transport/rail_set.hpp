#pragma once

#include "base/queue.hpp"
#include "memory/lazy_claim.hpp"
#include "runtime/backoff.hpp"
#include "runtime/loop.hpp"
#include "transport/rail.hpp"

namespace belay::detail {

/// The native requests of one connection, on any transport. Several rails reach it as one, from multirail/.
///
/// - It bounds the requests and the bytes that are in flight.
/// - It holds a write back while an earlier one could still land on the same bytes, whether by the rail or
///   as a frame. The earlier write may be abandoned at any moment, and must then not undo the later one.
/// - It keeps a record of each pending request in a ring, and retires them in the order of their posting.
class RailSet final : LazyClaims, Immovable {
public:
    struct Record : Completion {
        Verb verb{};
        std::size_t size = 0;
        Record* next = nullptr;
        LazyClaim memory;  ///< Only post_copy() covers memory. Other posters hold theirs themselves.

        // The rest is the poster's.
        enum Role : std::uint8_t { piece, awaited_copy, other_operation } role{};
        void* context = nullptr;
        Ref<OperationState> slot;
    };

    /// `rail` may be null.
    RailSet(Loop& loop, Rail* rail, RailEvents& events);
    ~RailSet() { withdraw(); }

    const RailTraits& traits() const noexcept { return traits_; }
    std::span<Record> ring() noexcept { return {ring_.get(), traits_.max_requests + 1}; }

    // Posting. Both ways fill in next(). If the request is then pending, the caller must add() it.

    /// If not, posting is sure to return `later`.
    bool has_room(Verb verb) noexcept { return in_window() && (verb == Verb::read || checked_writes_ == 0); }
    /// Nor will it succeed if this is so, which is worth asking before a request is built.
    bool rail_is_full() const noexcept { return rail_->is_full(); }
    Record& next() noexcept { return *next_; }
    /// `size` is that of all its extents.
    Posted post(const RailRequest& request, std::size_t size);
    Posted post(const RailRequest& request) { return post(request, size_of(request.extents)); }
    SlowStep slow_registration(Region& region) { return rail_->slow_registration(region); }
    /// Returns `later` for a copy that post() has to see to, such as one that the rail could reorder.
    Posted post_copy(const RailCopy& copy) noexcept {
        const std::size_t most = copy.verb == Verb::read ? traits_.max_request_bytes : max_ordered_write_;
        if (copy.extent.size - 1 >= most || !in_window()) return Posted::later;
        Record& record = *next_;
        if (traits_.copies_within_call) return rail_->post_copy(copy, &record);
        record.verb = copy.verb;
        record.size = copy.extent.size;
        record.memory.cover({copy.extent.local, copy.extent.size}, copy.verb == Verb::read);
        const Posted posted = rail_->post_copy(copy, &record);
        if (posted != Posted::pending) static_cast<void>(record.memory.release());
        return posted;
    }
    void add(Record& record, Record::Role role, void* context) noexcept {
        record.context = context;
        record.role = role;
        window_left_ -= static_cast<std::int64_t>(record.size);
        active_.store(true, std::memory_order_relaxed);
        next_ = record.next;
    }

    // Writes and atomics that travel as frames.

    /// Returns false if the frames have to wait. If not, native writes wait until end_checked_write().
    bool begin_checked_write() noexcept;
    void end_checked_write() noexcept;

    // Retiring.

    bool idle() const noexcept { return oldest_ == next_; }
    /// The oldest record. Its status is `pending` if there is none.
    Record& oldest() noexcept { return *oldest_; }
    /// Lets go of the oldest record, which post_copy() made, and of its memory.
    void retire_copy(Record& record) noexcept {
        record.status = Completion::pending;
        oldest_ = record.next;
        window_left_ += static_cast<std::int64_t>(record.size);
        loop_.discard(record.memory.release());
    }
    /// Lets go of the oldest record, however it was made.
    void retire() noexcept;
    /// Call it after retiring all that is over.
    void on_retired() noexcept { active_.store(!idle(), std::memory_order_release); }
    template <class Visit>
    void for_each_pending(Visit visit) {
        for (Record* record = oldest_; record != next_; record = record->next) visit(*record);
    }

    /// Stops the rail, and then fails the requests that are left. If that takes longer than this call,
    /// RailEvents::on_rail_progress() follows.
    void quiesce() noexcept;
    bool quiesced() const noexcept { return rail_ == nullptr; }

private:
    /// Where a write or an atomic lands, on a rail that may let a later one overtake it.
    struct Destination {
        const Record* record;
        MemoryRange range;
    };

    bool in_window() const noexcept { return next_->next != oldest_ && window_left_ > 0; }
    void set_checked_writes(std::size_t count) noexcept;
    bool could_overtake(const RailRequest& request) noexcept;
    Posted post_unordered(const RailRequest& request);
    bool build(const Loop& loop, MemoryRange range) override;

    Loop& loop_;
    Rail* rail_;
    RailTraits traits_;

    std::unique_ptr<Record[]> ring_;  // One record is always free.
    Record* oldest_;
    Record* next_;
    std::int64_t window_left_ = static_cast<std::int64_t>(traits_.bytes_in_flight);
    std::atomic<bool> active_{false};  // If not, other threads need not look through the ring.

    std::size_t checked_writes_ = 0;
    std::size_t max_ordered_write_ = 0;  // The largest write that the rail alone keeps in order now, or zero.
    Queue<Destination> destinations_;

    Timer quiesce_timer_;
    Backoff quiesce_backoff_;
};

}  // namespace belay::detail
