#pragma once

#include <belay/connection.hpp>

#include "connection/borrowing.hpp"
#include "connection/requester.hpp"
#include "memory/claim.hpp"

#include <optional>

namespace belay::detail {

/// A one-sided operation that has passed its checks.
struct TransferPlan {
    Verb verb;
    Borrowing* region;
    std::size_t region_offset;  ///< Where the handle starts in the lease.
    std::span<const Segment> segments;
    std::optional<std::uint32_t> notification{};
    std::uint64_t operand = 0, desired = 0;
};

/// One write, read or atomic. It goes in pieces, natively or as checked requests, and is over when the last
/// of them has been answered.
class Transfer : public Request {
public:
    Transfer(Session& session, OperationState& operation, const TransferPlan& plan, Buffer local);

    /// Sends its next piece, if it can. After the last it leaves the lane, and may be destroyed.
    bool step();
    /// Sends the notification that could not go with the data. Needs its credit and Requester::ready().
    void send_notification();
    void on_native_done(std::uint64_t previous);
    /// The link has stopped, so no device has this any more.
    void on_link_stopped() noexcept { posts_pending_ = 0; }
    /// Sends no more pieces; it fails with `error` once those that are out have been answered.
    void halt(const Error& error);
    void halt_if_unfinished(const Error& error) {
        if (sending_ || notification_) halt(error);
    }

    /// Whether its lease has ended, or nobody wants it any more.
    bool pointless() const noexcept { return region_->ended() || cancelled(); }
    bool with_device() const noexcept override { return posts_pending_ > 0; }

protected:
    ~Transfer() = default;
    void cancel(Errc why) noexcept;

private:
    void on_reply(const Error* error, std::uint64_t value) override;
    Placement read_destination() noexcept override;
    bool moves_data() const noexcept override { return true; }
    std::size_t bytes_held() const noexcept override { return claim_.bytes_held(); }
    void abandon() noexcept override { claim_.abandon(); }
    void let_go() noexcept override;

    bool post_piece(Import& target);
    std::optional<std::uint32_t> take_immediate();
    bool send_write();
    bool send_read();
    bool send_atomic();
    void expect_reply(std::size_t read_size = 0);
    void finish_sending();
    void settle();
    std::byte* local_base() const noexcept { return memory_of(claim_.buffer()).data(); }

    Verb verb_;
    Ref<Borrowing> region_;
    // The local ranges, then as many remote ones: inline for the usual single segment.
    std::array<Range, 2> one_segment_{};
    RecycledVector<Range> many_segments_;
    Claim claim_;
    Scatter local_;    // of what is still to be sent or posted
    Scatter remote_;   // the same, in the lease
    Scatter filling_;  // of the replies to checked reads
    std::size_t size_ = 0;
    std::optional<std::uint32_t> notification_;  // until it is sent
    std::uint64_t operand_, desired_;
    std::uint64_t previous_ = 0;

    std::size_t replies_pending_ = 0;
    std::size_t posts_pending_ = 0;
    bool sending_ = true;
    bool unanswered_frames_ = false;  // checked writes ask for a reply only to their last frame
    bool blocks_native_ = false;
    bool notification_deferred_ = false;
    bool touched_memory_ = false;
    std::optional<Error> error_;
};

}  // namespace belay::detail
