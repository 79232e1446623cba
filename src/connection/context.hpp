#pragma once

#include <belay/connection.hpp>

#include "connection/host.hpp"
#include "connection/outbox.hpp"
#include "connection/reply_queue.hpp"
#include "connection/staging/stager.hpp"
#include "connection/work.hpp"

#include <optional>
#include <vector>

namespace belay::detail {

/// The life of a connection. One end sends `close` after all its work, and the other answers once it has
/// stopped its own.
///
///     open ──close()──► closing ──work done──► close_sent
///       │                  │                       │
///       └──────────────────┴── the peer's close ───┴──► peer_closed ──rail idle──► close_acknowledged
///
///     any of those ──acknowledgement, hang-up, failure or abort()──► quiescing ──rail stopped──► ended
enum class ConnectionState : std::uint8_t {
    open,
    closing,
    close_sent,
    peer_closed,
    close_acknowledged,
    quiescing,
    ended,
};

/// What messages, leases and transfers share: the connection's state, its way out and its accounts. It knows
/// none of those parts. Session adds them, and a test can add just one.
class Context : public RefCounted {
public:
    Host& host() const noexcept { return *host_; }
    const ConnectionInfo& info() const noexcept { return info_; }

    ConnectionState state() const noexcept { return state_; }
    bool open() const noexcept { return state_ == ConnectionState::open; }
    /// Whether this end's user has closed or aborted the connection, whatever has become of it since.
    bool closed_here() const noexcept { return close_frame_.has_value(); }
    /// Why new operations fail, once the connection is no longer open.
    Error end_error() const noexcept { return open() ? error(Errc::closed) : end_error_; }

    /// An error that names this connection. Without a cause, it does not allocate.
    BELAY_RARE Error error(Errc code) const noexcept { return label_.with(code); }
    BELAY_RARE Error error(Errc code, std::string_view cause) const;
    /// Adds one to a counter that may still change after the connection has ended.
    void count(std::uint64_t Counters::* counter) noexcept;
    /// Logs that `option` has held this connection back, if that is the first time.
    void on_limit(std::string_view option);

    bool accepts_work() const noexcept { return workload.size() < max_queued_; }
    bool accepts_work(std::size_t operations) const noexcept {
        return workload.size() + operations <= max_queued_;
    }
    /// Returns why no operation can be submitted now, or null if one can.
    const Error* refusal() { return accepts_work() ? nullptr : &why_refused(); }
    /// Makes an operation that has failed before it began.
    template <class T>
    BELAY_RARE Operation<T> refuse(Error error) {
        count(&Counters::failed);
        return failed<T>(host_.get(), std::move(error));
    }
    /// Starts an operation that the caller has already queued.
    template <class State>
    Operation<typename State::Value> submit(Ref<State> work) {
        workload.add(*work);
        pump();
        host_->release_owners();
        return submitted(std::move(work));
    }
    /// Fails work that the peer has no room for before the close. If nobody awaits it, the close fails too.
    void give_up(Work& work, const Error& error) noexcept;

    /// It is made on first use.
    Stager& stager();
    /// Whether a GPU has copies to make for this connection.
    bool is_staging() const noexcept { return stager_ && !stager_->idle(); }

    /// Lets every part send what it can.
    virtual void pump() noexcept = 0;
    void pump_soon() noexcept;

protected:
    Context(Host& host, Link& link, ConnectionInfo info, std::uint64_t abilities);

    /// Only the first state after `open` sets the error that new operations get.
    void enter(ConnectionState state, const Error& error) noexcept;

    ConnectionState state_ = ConnectionState::open;
    Error end_error_;
    std::optional<wire::Close> close_frame_;
    std::optional<Error> close_error_;
    Job pump_job_;

private:
    BELAY_RARE const Error& why_refused();

    Ref<Host> host_;
    ConnectionInfo info_;
    Error label_;
    std::size_t max_queued_;  // Zero once the connection is no longer open.
    std::optional<Error> queue_full_error_;
    std::vector<std::string_view> limits_reached_;
    std::unique_ptr<Stager> stager_;

public:
    Counters counters;
    PeerAccount account;
    Outbox outbox;
    ReplyQueue replies;
    Workload workload;
};

}  // namespace belay::detail
