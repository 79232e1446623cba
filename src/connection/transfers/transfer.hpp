#pragma once

#include <belay/connection.hpp>

#include "connection/leases/remote_lease.hpp"
#include "connection/reply_queue.hpp"
#include "connection/staging/download.hpp"
#include "connection/transfers/segment_list.hpp"
#include "connection/work.hpp"
#include "memory/claim.hpp"

#include <optional>

namespace belay::detail {

class Transfers;

/// A one-sided operation as the user asked for it.
struct TransferPlan {
    Verb verb;
    RemoteLease* lease;
    std::size_t lease_offset;  ///< Where the user's handle starts in the lease.
    std::span<const Segment> segments;
    std::optional<std::uint32_t> notification{};
    std::uint64_t operand = 0, desired = 0;
    bool partly_moved = false;  ///< An earlier attempt was interrupted.
    bool counted = true;        ///< It is false for the read of a lent message.
};

/// Any write, read or atomic. It goes in pieces, over the rail or as checked requests, and is over when the
/// last piece has been answered.
class Transfer : public Work, Request, Runnable {
public:
    Transfer(Context& context, OperationState& operation, Transfers& transfers, const TransferPlan& plan,
             SegmentList segments, Buffer local);

    /// Sends the next pieces, if it can, and returns whether to call again. After the last, the transfer
    /// leaves its queue and may be gone.
    bool step();
    /// `error` is null if the rail's request succeeded.
    void on_piece_done(const Error* error, std::uint64_t previous);
    /// Sends the notification by itself. Take its credit and check ReplyQueue::ready() first.
    void send_notification();
    /// Asks the owner to make the write visible to its GPU. Check ReplyQueue::ready() first.
    void send_flush();
    /// Sends no more pieces, and fails with `error` once those in flight have been answered.
    void halt(const Error& error);

    /// Has the checked path take over if the device can never reach the local memory, and otherwise halts.
    void on_registration_failed(const Error& error);
    const Buffer& local() const noexcept { return claim_.buffer(); }

    /// Starts to fetch the first bytes that it will send.
    void prefetch_data() const noexcept;

    /// Whether the lease has ended, or nobody wants the transfer any more.
    bool pointless() const noexcept { return lease_->ended() || cancelled(); }
    /// Halts the transfer if it is pointless, and returns whether it was.
    bool halt_if_pointless();

protected:
    ~Transfer();
    void cancel(Errc why) noexcept;

private:
    void on_reply(const Error* error, std::uint64_t value) override;
    Placement read_destination(bool probe) noexcept override;
    /// Follows a cancel, to give up the memory without waiting for the peer, and any progress of the GPU.
    void run() override;
    bool interrupt(const Error& error) noexcept override;
    bool moves_data() const noexcept override { return true; }
    std::size_t bytes_held() const noexcept override { return claim_.bytes_held(); }
    void abandon() noexcept override { claim_.abandon(); }
    void let_go() noexcept override;

    const RemoteKey* key() const noexcept { return rail_reaches_ ? lease_->key_for(verb_) : nullptr; }
    bool post_pieces(const RemoteKey& key);
    Posted post_piece(const RemoteKey& key);
    std::optional<std::uint32_t> immediate();
    bool send_write();
    void begin_download();
    bool send_read();
    bool send_atomic();
    void expect_reply(std::size_t read_size = 0);
    void on_moved() noexcept;
    bool memory_is_sound() noexcept;
    /// Whether a rail or a GPU may still touch the local memory.
    bool device_has_memory() noexcept { return posts_pending_ > 0 || (staged_ && !staged_->let_go()); }
    void flush_nic_writes() noexcept;
    void release_memory() noexcept;
    void finish_sending();
    void settle();
    bool all_sent() const noexcept { return segments_.is_end(sent_); }
    std::byte* local_base() const { return host_bytes(claim_.buffer()).data(); }

    Transfers& transfers_;
    Ref<RemoteLease> lease_;
    Claim claim_;
    std::unique_ptr<StagedMemory> staged_;  // It is null for host memory.
    std::unique_ptr<Download> download_;
    Verb verb_;

    SegmentList segments_;
    SegmentList::Position sent_;
    std::size_t local_reach_ = 0;  // The end of the highest local range, if the memory may shrink.
    Scatter filling_;              // Where the replies to checked reads go.
    std::optional<std::uint32_t> notification_;  // Empty once it is sent.
    std::uint64_t operand_, desired_;
    std::uint64_t previous_ = 0;

    std::uint32_t posts_pending_ = 0;
    std::uint32_t replies_pending_ = 0;
    bool counted_;
    bool rail_reaches_ = true;
    bool sending_ = true;
    bool unanswered_frames_ = false;  // A checked write asks for a reply only to its last frame.
    bool holds_rail_back_ = false;
    bool notification_deferred_ = false;
    bool touched_memory_ = false;
    bool posted_ = false;
    bool unflushed_ = false;  // A NIC has written to a GPU, whose kernels may not see that yet.
    bool awaits_gpu_ = false;
    std::optional<Error> error_;
};

}  // namespace belay::detail
