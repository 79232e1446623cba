#pragma once

#include "connection/one_sided.hpp"
#include "connection/requester.hpp"

namespace belay::detail {

/// Any write, read or atomic. It goes in pieces, natively or as checked requests, and is over when the last
/// of them has been answered.
class Transfer : public OneSided, Request {
public:
    Transfer(Session& session, OperationState& operation, const TransferPlan& plan, Buffer local);

    /// Sends its next piece, if it can. After the last it leaves the lane, and may be destroyed.
    bool step();
    /// Sends the notification that could not go with the data. Needs its credit and Requester::ready().
    void send_notification();
    /// Sends no more pieces; it fails with `error` once those that are out have been answered.
    void halt(const Error& error);

    /// Whether its lease has ended, or nobody wants it any more.
    bool pointless() const noexcept { return region_->ended() || cancelled(); }

protected:
    ~Transfer() = default;
    void cancel(Errc why) noexcept;

private:
    void on_reply(const Error* error, std::uint64_t value) override;
    Placement read_destination() noexcept override;
    void on_native_done(std::uint64_t previous) override;
    void halt_if_unfinished(const Error& error) override {
        if (sending_ || notification_) halt(error);
    }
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

    // The local ranges, then as many remote ones: inline for the usual single segment.
    std::array<Range, 2> one_segment_{};
    RecycledVector<Range> many_segments_;
    Scatter local_;                              // of what is still to be sent or posted
    Scatter remote_;                             // the same, in the lease
    Scatter filling_;                            // of the replies to checked reads
    std::optional<std::uint32_t> notification_;  // until it is sent
    std::uint64_t operand_, desired_;
    std::uint64_t previous_ = 0;

    std::size_t replies_pending_ = 0;
    bool sending_ = true;
    bool unanswered_frames_ = false;  // checked writes ask for a reply only to their last frame
    bool blocks_native_ = false;
    bool notification_deferred_ = false;
    bool touched_memory_ = false;
    std::optional<Error> error_;
};

}  // namespace belay::detail
