#pragma once

#include "base/read_ahead.hpp"
#include "connection/credit.hpp"
#include "connection/transfers/transfer.hpp"
#include "transport/rail_set.hpp"

namespace belay::detail {

/// The one-sided operations that this end of a connection has begun. They are sent in order, which keeps an
/// abandoned one from landing on a later one. Only a notification that lacks credit steps aside.
///
/// An operation that the rail takes at once, as one request, is *direct*: all that it has is a record in
/// the RailSet, which has the slot for its result too. Any other operation is a Transfer.
class Transfers final : RailEvents, Immovable {
public:
    /// `rail` is null on a transport that has only the checked path.
    Transfers(Context& context, Rail* rail, std::size_t credit);

    /// Starts a write or a read as a direct operation. Returns an empty handle, having done nothing, if there
    /// is anything wrong or unusual about it.
    Operation<void> try_direct(Verb verb, Buffer& local, const RemoteRegion& remote,
                               Segment segment) noexcept;
    Operation<void> copy(Verb verb, Buffer local, const RemoteRegion& remote,
                         std::span<const Segment> segments, std::optional<std::uint32_t> notification);
    Operation<std::uint64_t> atomic(Verb verb, const RemoteRegion& word, std::uint64_t operand,
                                    std::uint64_t desired);

    /// Fills `contents` from the start of `remote`, which is no smaller. It counts as no read of the user's.
    Operation<void> read_message(Buffer contents, const RemoteRegion& remote);

    /// Sends one piece, one flush and one notification, if it can.
    bool step();
    bool idle() const noexcept { return queue_.empty() && notifications_.empty() && flushes_.empty(); }
    void on_rail_progress() noexcept override;

    /// A lease that has transfers has ended.
    void on_recall() noexcept;
    /// Fails the notifications that are still waiting, as the peer has no room for them.
    void fail_waiting(const Error& error) noexcept;

    bool rail_idle() const noexcept { return rails_.idle(); }
    /// Stops the rail. What it has not finished by then fails with `error`, in on_rail_progress().
    void quiesce(const Error& error) noexcept;
    bool quiesced() const noexcept { return rails_.quiesced() && rails_.idle(); }
    /// Cancels the direct operations, which the loop does not know of.
    void cancel_all() noexcept;

    /// Counts the direct operations.
    void add_to(ConnectionStats& stats) noexcept;
    /// How much this thread has copied for a rail that works within the call.
    std::size_t bytes_copied() const noexcept { return bytes_copied_; }

    SendWindow notification_window;

private:
    friend class Transfer;

    std::optional<Error> check(const TransferPlan& plan, const SegmentList& segments, const Buffer* local,
                               std::size_t remote_size) const;
    Operation<std::uint64_t> try_direct_atomic(const TransferPlan& plan);
    Operation<void> begin_copy(Buffer& local, RemoteLease& lease) noexcept;
    template <class T>
    Operation<T> begin_direct(RailSet::Record& record, Outcome<T>& slot, RemoteLease& lease) noexcept;
    BELAY_RARE Outcome<void>& make_slot(RailSet::Record& record) noexcept;
    [[gnu::noinline]] void resume_waiting_work() noexcept;
    void end_direct(RailSet::Record& record) noexcept;
    [[gnu::noinline]] void end_unusual(RailSet::Record& record) noexcept;
    template <class T>
    Operation<T> enqueue(const TransferPlan& plan, SegmentList segments, Buffer local);
    BELAY_RARE Operation<void> resume_interrupted(Verb verb, Buffer& local, const RemoteRegion& remote,
                                                  Segment segment);
    void register_slowly(const Buffer& local);
    bool step_notification();
    void drop_pointless_notifications();

    BELAY_RARE Error error_of(const Completion& completion) const;
    void on_copied(std::size_t size) noexcept;
    void count(Verb verb, std::size_t size) noexcept;
    void aim_immediates_at(wire::LeaseId lease);
    bool may_notify_now() const noexcept;

    Context& context_;
    RailSet rails_;
    WorkQueue<Transfer> queue_;
    WorkQueue<Transfer> notifications_;
    WorkQueue<Transfer> flushes_;  // Native writes that the owner has yet to make visible to its GPU.
    ReadAhead<sizeof(WorkOperation<void, Transfer>)> making_, sending_, replying_, destroying_;
    Job sweep_{[this] { drop_pointless_notifications(); }};
    std::size_t deferred_notifications_ = 0;
    std::optional<wire::LeaseId> immediate_target_;
    const Region* registering_ = nullptr;  // The first transfer waits for this.
    std::size_t bytes_copied_ = 0;
    bool slots_made_ = false;
    std::optional<Error> stop_error_;
};

}  // namespace belay::detail
