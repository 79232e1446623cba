#pragma once

#include "connection/context.hpp"
#include "connection/dispatcher.hpp"
#include "connection/leases/leases.hpp"
#include "connection/messages/messages.hpp"
#include "connection/stall_watch.hpp"
#include "connection/transfers/transfers.hpp"
#include "runtime/handle.hpp"

#include <functional>
#include <memory>

namespace belay::detail {

/// What the peer said in the handshake that it will take.
struct PeerLimits {
    std::size_t max_message_size;
    std::size_t initial_credit;
    std::uint64_t abilities = 0;  ///< The wire::Ability bits that both ends have.
};

/// One end of a connection. It gives its three parts the link in turn, and moves the ConnectionState on.
/// It makes no system calls, and is the same on every transport.
class Session final : public Context, public ListNode<Session> {
public:
    /// Returns the connection's first handle. Releasing the last handle closes the connection.
    static Connection start(Host& host, std::unique_ptr<Link> link, ConnectionInfo info, PeerLimits peer);
    /// Returns null for an empty handle.
    static Session* of(const Connection& connection) noexcept;

    void pump() noexcept override {
        if (!open() || !idle()) pump_parts();
    }
    Operation<void> flush();
    ConnectionStats stats() noexcept;
    /// Call it only before the loop has had another turn.
    Operation<void> when_rails_tried() { return link_->when_rails_tried(); }
    std::vector<RailStats> rail_stats() const { return link_ ? link_->rail_stats() : last_rail_stats_; }
    /// Whether any work is waiting for the peer's worker.
    bool awaits_peer() const noexcept { return !idle() || !replies.idle(); }
    /// A number that changes whenever anything comes from the peer's worker.
    std::uint64_t heard() const noexcept { return dispatcher_.events() + counters.messages_received; }
    /// A number that changes whenever the peer answers anything, or takes more than small messages.
    std::uint64_t progress() const noexcept {
        return dispatcher_.events() + outbox.bytes_sent() + counters.bytes_read + counters.bytes_written;
    }

    /// Whether nothing more can be sent or heard, apart from the last frames of a close.
    bool over() const noexcept { return state_ >= ConnectionState::peer_closed; }
    Operation<Error> when_over();
    Operation<void> close();
    /// `withdrawn` tells the peer that no user ever had this connection.
    void begin_close(bool withdrawn = false) noexcept;
    void on_handle_dropped() noexcept { begin_close(); }
    void abort() noexcept;
    /// Gives up on a rail that has not quiesced as the worker goes. Its memory is never released.
    void leak() noexcept;

    /// Whether frames of this kind still mean anything.
    bool hears(wire::Kind kind) const noexcept {
        return state_ < ConnectionState::peer_closed || kind == wire::Kind::close_ack;
    }
    void on_close(bool withdrawn);
    void on_close_ack();
    void on_link_lost(const Error& error) noexcept;
    /// Ends the connection with the exception that is being handled.
    BELAY_RARE void on_exception() noexcept;

private:
    Session(Host& host, std::unique_ptr<Link> link, ConnectionInfo info, PeerLimits peer);

    bool idle() const noexcept {
        return transfers.idle() && leases.idle() && messages.sender.idle() && outbox.idle();
    }
    [[gnu::noinline]] void pump_parts() noexcept;
    unsigned busy_senders() const noexcept;
    bool step(unsigned sender);
    void advance_close();
    void stop(const Error& error) noexcept;
    bool interrupt_work(const Error& error) noexcept;
    void discard_input() noexcept;
    void report_close() noexcept;

    std::unique_ptr<Link> link_;

public:
    Messages messages;
    Leases leases;
    Transfers transfers;

    /// Called if the peer withdraws the connection.
    std::function<void()> on_withdrawn;
    /// RPC numbers its calls from this, so that a new Client does not repeat an id.
    std::uint64_t layer_sequence = 0;

private:
    Dispatcher dispatcher_;
    unsigned first_sender_ = 0;
    Signal<void> closes_;
    Signal<Error> ends_;
    std::unique_ptr<StallWatch> stall_watch_;  // It is null unless Options::stall_timeout is set.
    Timer hang_up_timer_;
    Job dispose_job_;
    std::vector<RailStats> last_rail_stats_;
};

inline Session* Session::of(const Connection& connection) noexcept {
    return Handle<Session>::get(Internals::state(connection));
}

}  // namespace belay::detail
