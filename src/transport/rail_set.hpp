#pragma once

#include "base/queue.hpp"
#include "memory/lazy_claim.hpp"
#include "runtime/backoff.hpp"
#include "runtime/loop.hpp"
#include "transport/rail.hpp"

namespace belay::detail {

/// The native requests of one connection, on any transport. It has at most one rail so far.
///
/// - It bounds the requests and the bytes that are in flight.
/// - It holds a write back while an earlier one could still land on the same bytes, whether by the rail or
///   as a frame. The earlier write may be abandoned at any moment, and must then not undo the later one.
/// - It keeps a record of each pending request in a ring, and retires them in the order of their posting.
class RailSet final : LazyClaims, Pinned {
public:
    struct Record : Completion {
        Verb verb{};
        std::uint32_t size = 0;
        void* context = nullptr;  ///< The operation that the request belongs to.
        bool whole_operation = false;
        LazyClaim memory;  ///< Used by post_copy() only. Other posters hold their memory themselves.
    };

    /// `rail` may be null.
    RailSet(Loop& loop, Rail* rail, RailEvents& events);
    ~RailSet() { withdraw(); }

    const RailTraits& traits() const noexcept { return traits_; }

    // Posting. Both fill in next() and leave it to the caller. If the request is pending, call add().

    /// If not, posting is sure to return `later`.
    bool has_room(Verb verb) noexcept;
    Record& next() noexcept { return *next_; }
    Posted post(const RailRequest& request);
    /// Returns `later` for any copy that post() has to see to, such as one beyond the rail's traits.
    Posted post_copy(const RailCopy& copy) noexcept;
    void add(void* context, bool whole_operation) noexcept;

    // Writes and atomics that travel as frames.

    /// Returns false if the frames have to wait. If not, native writes wait until end_checked_write().
    bool begin_checked_write() noexcept;
    void end_checked_write() noexcept { --checked_writes_; }

    // Retiring.

    bool idle() const noexcept { return oldest_ == next_; }
    /// The oldest record if its request is over, and otherwise null.
    Record* finished() noexcept { return oldest_->status != Completion::pending ? oldest_ : nullptr; }
    /// Lets go of that record and its memory.
    void retire() noexcept;
    template <class Visit>
    void for_each_record(Visit visit) {
        for (Record* record = oldest_; record != next_; record = after(record)) visit(*record);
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

    Record* after(Record* record) noexcept { return ++record != ring_end_ ? record : ring_.get(); }
    bool could_overtake(const RailRequest& request) noexcept;
    Posted post_unordered(const RailRequest& request);
    bool build(const Loop& loop, MemoryRange range) override;

    Loop& loop_;
    Rail* rail_;
    RailTraits traits_;

    // One record is always free, and its status is `pending`, so finished() needs no test for an empty ring.
    std::unique_ptr<Record[]> ring_;
    Record* ring_end_;
    Record* oldest_;
    Record* next_;
    std::atomic<std::size_t> bytes_in_flight_{0};  // Other threads read it, to skip an idle ring.
    std::size_t checked_writes_ = 0;
    Queue<Destination> destinations_;

    Timer quiesce_timer_;
    Backoff quiesce_backoff_;
};

}  // namespace belay::detail
