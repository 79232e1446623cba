#include "connection/session.hpp"

#include "base/failure.hpp"
#include "base/leak.hpp"
#include "base/log.hpp"

#include <bit>

namespace belay::detail {

namespace {

using enum ConnectionState;

// After a connection has moved this much at a stretch, other connections and timers get their turn.
constexpr std::size_t bytes_per_pump = 512 * kibibyte;
constexpr unsigned sender_count = 5;

Fence usual_fence(const Rail* rail, const Options& options) noexcept {
    const bool native = rail != nullptr && (rail->traits().emulated ? options.path == Path::native
                                                                    : options.path != Path::checked);
    return native ? rail->traits().fence : Fence::owner;
}

}  // namespace

Connection Session::start(Host& host, std::unique_ptr<Link> link, ConnectionInfo info, PeerLimits peer) {
    info.fence = usual_fence(link->rail(), host.options());
    const Ref<Session> session(new Session(host, std::move(link), std::move(info), peer));
    session->link_->start(session->dispatcher_);
    session->retain();  // The dispose job releases it.
    host.add(*session);
    if (host.options().stall_timeout != Duration::max())
        session->stall_watch_ = std::make_unique<StallWatch>(*session);
    log(LogLevel::info, "connected to peer {} over {}", session->info().peer, session->info().reason);
    auto connection = Internals::make<Connection>(make_ref<Handle<Session>>(session));
    if (host.draining()) session->begin_close();
    return connection;
}

Session::Session(Host& host, std::unique_ptr<Link> link, ConnectionInfo info, PeerLimits peer)
    : Context(host, *link, std::move(info), peer.abilities),
      link_(std::move(link)),
      messages(*this, peer.initial_credit, peer.max_message_size),
      leases(*this, link_->rail(), peer.initial_credit),
      transfers(*this, link_->rail(), peer.initial_credit),
      dispatcher_(*this),
      hang_up_timer_([this] { stop(end_error()); }),
      dispose_job_([this] {
          last_rail_stats_ = link_->rail_stats();
          link_.reset();
          release();
      }) {
    messages.sender.lender = &leases.lender;
}

ConnectionStats Session::stats() noexcept {
    ConnectionStats stats{.leases = leases.lender.count(),
                          .bytes_held = leases.lender.bytes_held(),
                          .bytes_for_peer = account.used(),
                          .totals = counters};
    workload.add_to(stats);
    transfers.add_to(stats);
    return stats;
}

// ---- Sending

void Session::pump_parts() noexcept {
    try {
        const auto bytes_moved = [this] { return outbox.bytes_sent() + transfers.bytes_copied(); };
        const std::size_t pause_at = bytes_moved() + bytes_per_pump;
        for (bool progress = state_ < quiescing; progress && !idle();) {
            if (bytes_moved() >= pause_at) return pump_soon();
            outbox.send_backlog();
            progress = false;
            // The link may have room for just one frame, so a different sender is asked first each time.
            const unsigned busy = busy_senders();
            for (unsigned left = ((busy | (busy << sender_count)) >> first_sender_) % (1U << sender_count);
                 left != 0 && !progress; left &= left - 1) {
                const unsigned sender =
                    (first_sender_ + static_cast<unsigned>(std::countr_zero(left))) % sender_count;
                progress = step(sender);
                if (progress) first_sender_ = sender + 1;
            }
        }
        if (!open()) advance_close();
    } catch (...) {
        on_exception();
    }
}

// It has a bit for each.
inline unsigned Session::busy_senders() const noexcept {
    return (leases.responder.idle() ? 0U : 1U) | (messages.sender.idle() ? 0U : 2U) |
           (transfers.idle() ? 0U : 4U) | (leases.borrower.idle() ? 0U : 8U) |
           (leases.lender.idle() ? 0U : 16U);
}

inline bool Session::step(unsigned sender) {
    switch (sender) {
        case 0: return !leases.responder.idle() && leases.responder.step();
        case 1: return !messages.sender.idle() && messages.sender.step();
        case 2: return !transfers.idle() && transfers.step();
        case 3: return !leases.borrower.idle() && leases.borrower.step();
        default: return !leases.lender.idle() && leases.lender.step();
    }
}

Operation<void> Session::flush() {
    if (over()) return failed<void>(&host(), end_error());
    return workload.flush(host());
}

// ---- Closing

Operation<Error> Session::when_over() {
    return over() ? succeeded<Error>(host(), end_error()) : ends_.wait(host(), true);
}

Operation<void> Session::close() {
    begin_close();
    Operation<void> closed = closes_.wait(host(), true);
    if (state_ == close_acknowledged || state_ == ended) report_close();
    return closed;
}

void Session::begin_close(bool withdrawn) noexcept {
    if (host().inherited() || closed_here()) return;
    const Ref<Session> alive(this);
    close_frame_ = {wire::Kind::close, withdrawn ? wire::Close::withdrawn : 0U};
    if (open()) {
        enter(closing, error(Errc::closed, "this end closed it"));
        leases.lender.end_all();
    }
    discard_input();
    pump();
    // If the peer withdrew the connection, the link is on the stack, and no owner's destructor may run.
    if (state_ != peer_closed && state_ != close_acknowledged) host().release_owners();
}

void Session::on_close(bool withdrawn) {
    const Error closed = error(Errc::closed, "the peer closed it");
    enter(peer_closed, closed);
    if (interrupt_work(closed)) close_error_ = closed.with(Effect::unknown);
    ends_.succeed(end_error());
    if (withdrawn && on_withdrawn) std::exchange(on_withdrawn, nullptr)();
}

// If both ends closed at once, each has acknowledged the other's close by now.
void Session::on_close_ack() {
    wire::require(state_ == close_sent || (state_ == close_acknowledged && closed_here()),
                  "a close was acknowledged that was never sent");
    stop(end_error());
}

// Makes the changes of state that wait for work to finish.
void Session::advance_close() {
    if (state_ == closing && workload.size() == 0 && leases.responder.idle()) {
        state_ = close_sent;
        outbox.send_control(bytes_of(*close_frame_));
    } else if (state_ == peer_closed && transfers.rail_idle()) {
        state_ = close_acknowledged;
        outbox.send_control(bytes_of(wire::Close{.kind = wire::Kind::close_ack}));
        report_close();
        // The peer hangs up when it gets that frame. Hanging up first could lose it.
        host().start_after(hang_up_timer_, host().options().peer_timeout);
    } else if (state_ == quiescing && transfers.quiesced() && !is_staging()) {
        leases.lender.end_all();  // Fences that had to wait for the rail succeed now.
        state_ = ended;
        report_close();
        host().remove(*this);
        host().schedule(dispose_job_);  // The link may be on the stack.
    }
}

void Session::report_close() noexcept { close_error_ ? closes_.fail(*close_error_) : closes_.succeed(); }

// ---- Stopping

void Session::abort() noexcept {
    if (host().inherited()) return;
    const Ref<Session> alive(this);
    if (state_ < quiescing) {
        const Error aborted = error(Errc::cancelled, "this end aborted the connection");
        ends_.succeed(aborted.with(Errc::closed));
        stop(aborted);
        end_error_ = aborted.with(Errc::closed);
    }
    close_frame_.emplace();
    discard_input();
    host().release_owners();
}

void Session::on_link_lost(const Error& error) noexcept {
    stop(over() ? end_error() : this->error(code_of(error), cause_of(error)));
}

void Session::on_exception() noexcept {
    const Error thrown(std::current_exception());
    stop(error(thrown.code() == Errc::task_failed ? Errc::out_of_memory : code_of(thrown), cause_of(thrown)));
}

void Session::stop(const Error& error) noexcept {
    if (state_ >= quiescing) return;
    const bool ordinary = error.code() == Errc::closed || error.code() == Errc::cancelled;
    log(ordinary ? LogLevel::info : LogLevel::warning, "connection ended: {}", error.message());
    if (error.code() != Errc::closed && state_ != close_acknowledged)
        close_error_ = error.with(Effect::unknown);
    enter(quiescing, error);
    link_->stop();
    outbox.close();
    pump_job_.unlink();
    hang_up_timer_.stop();
    on_withdrawn = nullptr;
    // Most rails quiesce at once, which spares the leases a fence that has to be tried again.
    transfers.quiesce(error);
    interrupt_work(error);
    ends_.succeed(end_error());
    transfers.on_rail_progress();
}

// Returns whether that lost detached work, which has nobody else to tell.
bool Session::interrupt_work(const Error& error) noexcept {
    replies.clear();
    leases.finish(error);
    const bool lost_detached_work = workload.interrupt_all(error);
    messages.receiver.finish(error);
    return lost_detached_work;
}

void Session::discard_input() noexcept {
    messages.receiver.inbox.discard(end_error());
    leases.discard_input(end_error());
}

void Session::leak() noexcept {
    log(LogLevel::error, "leaking memory on purpose: the worker is going, and the device does not stop ({})",
        cause_of(error(Errc::closed)));
    transfers.cancel_all();
    unlink();
    leak_on_purpose(this);
}

}  // namespace belay::detail
