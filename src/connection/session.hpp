#pragma once

#include <belay/connection.hpp>

#include "connection/borrower.hpp"
#include "connection/dispatcher.hpp"
#include "connection/host.hpp"
#include "connection/lender.hpp"
#include "connection/message_receiver.hpp"
#include "connection/message_sender.hpp"
#include "connection/outbox.hpp"
#include "connection/requester.hpp"
#include "connection/responder.hpp"
#include "connection/transfers.hpp"
#include "connection/work.hpp"
#include "transport/transport.hpp"

#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace belay::detail {

/// What the peer's handshake said that it will take.
struct PeerLimits {
    std::size_t max_message_size;
    std::size_t initial_credit;
};

/// One end of a connection: its parts, the order in which they get the link, and its end.
/// It makes no system calls, and is the same on every transport.
class Session final : public RefCounted, public ListNode<Session> {
public:
    /// The connection's first handle; releasing the last one closes it.
    static Connection start(Host& host, std::unique_ptr<Link> link, ConnectionInfo info, PeerLimits peer);
    /// Null for an empty handle.
    static Session* of(const Connection& connection) noexcept;

    Host& host() const noexcept { return *host_; }
    /// Not once the connection has ended.
    Link& link() const noexcept { return *link_; }
    const ConnectionInfo& info() const noexcept { return info_; }

    /// An error that names this connection. The first does not allocate.
    BELAY_RARE Error error(Errc code) const noexcept { return label_.with(code); }
    BELAY_RARE Error error(Errc code, std::string_view cause) const;

    // Keeping count, on slow paths.

    ConnectionStats stats() noexcept;
    /// Adds one, to the worker's total too.
    void count(std::uint64_t Counters::* counter) noexcept;
    /// Logs that `option` has held this connection back, the first time.
    void on_limit(std::string_view option);

    // Sending.

    /// Why no operation can be submitted now; null if one can.
    const Error* refusal() {
        if (end_error_) return &*end_error_;
        return workload.size() < max_queued_ ? nullptr : &queue_full_error();
    }
    /// An operation that fails before it is taken on.
    template <class T>
    BELAY_RARE Operation<T> refuse(Error error) {
        count(&Counters::failed);
        return failed<T>(host_.get(), std::move(error));
    }
    /// False if the message would have to wait, or fail.
    bool send_at_once(ConstBytes contents, Tag tag) { return open() && sender.send_at_once(contents, tag); }
    /// Takes on work that is in its lane.
    template <class State>
    Operation<typename State::Value> submit(Ref<State> work) {
        workload.add(*work);
        pump();
        host_->release_owners();
        return submitted(std::move(work));
    }
    /// Gives each part with something to send a turn, until none can go on.
    void pump() noexcept {
        if (end_error_ || !idle()) pump_parts();
    }
    void pump_soon() noexcept;
    Operation<void> flush();

    // Its end.

    bool open() const noexcept { return !end_error_; }
    bool closing() const noexcept { return closing_; }
    /// Why new operations fail, once they do.
    Error end_error() const noexcept { return end_error_.value_or(error(Errc::closed)); }
    /// Whether frames of this kind still mean anything.
    bool hears(wire::Kind kind) const noexcept { return !peer_closed_ || kind == wire::Kind::close_ack; }

    Operation<void> close();
    /// `withdrawn` tells the peer that no user ever had this connection.
    void begin_close(bool withdrawn = false) noexcept;
    void abort() noexcept;
    /// Fails work that cannot be sent before the close, and the close too if nobody else would know.
    void give_up(Work& work, const Error& error) noexcept;

    void on_close(bool withdrawn);
    void on_close_ack();
    void on_link_lost(const Error& error) noexcept;
    /// Ends the connection with the exception that is being handled.
    BELAY_RARE void on_exception() noexcept;

    /// Called if the peer withdraws the connection.
    std::function<void()> on_withdrawn;

    /// For a layer above that numbers its messages, and must not start again when its own object does.
    std::uint64_t layer_sequence = 0;

private:
    Session(Host& host, std::unique_ptr<Link> link, ConnectionInfo info, PeerLimits peer);
    ~Session() override;

    static constexpr unsigned part_count = 5;

    BELAY_RARE const Error& queue_full_error();
    bool idle() const noexcept {
        return responder.idle() && transfers.idle() && sender.idle() && !sender.window.asking() &&
               borrower.idle() && lender.idle() && outbox.idle();
    }
    [[gnu::noinline]] void pump_parts() noexcept;
    bool step(unsigned part);
    void advance_close();
    void discard_input() noexcept;
    void stop_exchange(const Error& error) noexcept;
    void end(const Error& error, const Error* native_error = nullptr) noexcept;
    void report_close() noexcept;

    Ref<Host> host_;
    std::unique_ptr<Link> link_;
    ConnectionInfo info_;
    Error label_;

public:
    Counters counters;
    PeerAccount account;
    Outbox outbox;
    Workload workload;
    MessageSender sender;
    MessageReceiver receiver;
    Lender lender;
    Responder responder;
    Requester requester;
    Borrower borrower;
    Transfers transfers;

private:
    Dispatcher dispatcher_;
    Job pump_job_;
    Job dispose_job_;
    Timer farewell_timer_;
    unsigned first_part_ = 0;
    std::size_t max_queued_;
    std::optional<Error> queue_full_error_;
    std::vector<std::string_view> limits_reached_;

    std::optional<Error> end_error_;
    std::optional<Error> close_error_;
    Signal<void> closes_;
    bool closing_ = false;
    bool withdrawn_ = false;
    bool close_sent_ = false;
    bool peer_closed_ = false;
    bool close_acknowledged_ = false;
    bool ended_ = false;
};

/// Shared by every copy of a Connection.
class ConnectionHandle final : public RefCounted {
public:
    explicit ConnectionHandle(Ref<Session> session) noexcept : session(std::move(session)) {}

    Ref<Session> session;

private:
    ~ConnectionHandle() override { session->begin_close(); }
};

inline Session* Session::of(const Connection& connection) noexcept {
    auto* handle = static_cast<ConnectionHandle*>(Internals::state(connection).get());
    return handle != nullptr ? handle->session.get() : nullptr;
}

}  // namespace belay::detail
