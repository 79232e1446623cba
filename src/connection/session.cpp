#include "connection/session.hpp"

#include "base/failure.hpp"
#include "base/log.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

// After moving this much at a stretch, other connections and timers get their turn.
constexpr std::size_t bytes_per_pump = 2 * mebibyte;

}  // namespace

Connection Session::start(Host& host, std::unique_ptr<Link> link, ConnectionInfo info, PeerLimits peer) {
    const Ref<Session> session(new Session(host, std::move(link), std::move(info), peer));
    session->link_->start(session->dispatcher_);
    session->retain();  // until dispose_job_
    host.add(*session);
    log(LogLevel::info, "connected to peer {} over {}", session->info_.peer, session->info_.reason);
    auto connection = Internals::make<Connection>(Ref<RefCounted>(new ConnectionHandle(session)));
    if (host.draining()) session->begin_close();
    return connection;
}

Session::Session(Host& host, std::unique_ptr<Link> link, ConnectionInfo info, PeerLimits peer)
    : host_(&host),
      link_(std::move(link)),
      info_(std::move(info)),
      label_(failure(Errc::closed, "peer {} over {}", info_.peer, info_.transport)),
      account(host.peer_memory()),
      outbox(*link_),
      sender(*this, peer.initial_credit, std::min(peer.max_message_size, host.options().max_message_size)),
      receiver(*this),
      lender(*this, peer.initial_credit),
      responder(*this),
      requester(*this),
      borrower(*this),
      transfers(*this, peer.initial_credit),
      dispatcher_(*this),
      pump_job_([this] { pump(); }),
      dispose_job_([this] {
          link_.reset();
          release();
      }),
      farewell_timer_([this] { end(end_error()); }),
      max_queued_(host.options().max_queued_operations) {}

Session::~Session() = default;

Error Session::error(Errc code, std::string_view cause) const {
    return failure(code, "{} ({})", cause, cause_of(label_));
}

ConnectionStats Session::stats() noexcept {
    return {.operations_in_flight = workload.count_pending(),
            .operations_abandoned = workload.count_abandoned(),
            .leases = lender.count(),
            .bytes_held = workload.bytes_held() + lender.bytes_held(),
            .bytes_for_peer = account.used(),
            .totals = counters};
}

void Session::count(std::uint64_t Counters::* counter) noexcept {
    ++(counters.*counter);
    if (!linked()) host_->count_late(counter);
}

void Session::on_limit(std::string_view option) {
    if (std::ranges::find(limits_reached_, option) != limits_reached_.end()) return;
    limits_reached_.push_back(option);
    log(LogLevel::warning, "reached {} ({})", option, cause_of(label_));
}

const Error& Session::queue_full_error() {
    if (!queue_full_error_) {
        on_limit("Options::max_queued_operations");
        queue_full_error_ =
            error(Errc::queue_full, fmt::format("{} operations are unfinished; await some, or "
                                                "raise Options::max_queued_operations",
                                                max_queued_));
    }
    return *queue_full_error_;
}

void Session::pump_parts() noexcept {
    if (ended_ || host_->inherited()) return;
    try {
        const auto bytes_moved = [this] { return outbox.bytes_sent() + transfers.bytes_copied(); };
        const std::size_t pause_at = bytes_moved() + bytes_per_pump;
        for (bool progress = true; progress && !idle();) {
            if (bytes_moved() >= pause_at) return host_->schedule(pump_job_);
            outbox.send_backlog();
            progress = false;
            // The link may have room for just one frame, so the first to be asked changes every time.
            for (unsigned asked = 0; asked < part_count; ++asked) {
                const unsigned part = (first_part_ + asked) % part_count;
                if (!step(part)) continue;
                first_part_ = part + 1;
                progress = true;
                break;
            }
        }

        if (end_error_) advance_close();
    } catch (...) {
        on_exception();
    }
}

bool Session::step(unsigned part) {
    switch (part) {
        case 0: return !responder.idle() && responder.step();
        case 1: return sender.step();
        case 2: return !transfers.idle() && transfers.step();
        case 3: return !borrower.idle() && borrower.step();
        default: return !lender.idle() && lender.step();
    }
}

void Session::pump_soon() noexcept {
    if (!ended_) host_->schedule(pump_job_);
}

Operation<void> Session::flush() {
    if (ended_ || peer_closed_) return failed<void>(host_.get(), end_error());
    return workload.flush(*host_);
}

// ---- Closing. One end sends `close` after all its work, and the other answers once it has stopped.

Operation<void> Session::close() {
    begin_close();
    Operation<void> closed = closes_.wait(*host_, true);
    if (ended_ || close_acknowledged_) report_close();
    return closed;
}

void Session::begin_close(bool withdrawn) noexcept {
    if (host_->inherited() || std::exchange(closing_, true)) return;
    const Ref<Session> alive(this);
    withdrawn_ = withdrawn;
    if (!end_error_) end_error_ = error(Errc::closed, "this end closed it");
    lender.end_all(ended_);
    discard_input();
    pump();
    // A withdrawn connection gets here from under its link, where no owner's destructor may run.
    if (!peer_closed_) host_->release_owners();
}

void Session::give_up(Work& work, const Error& error) noexcept {
    if (work.detached()) close_error_ = error.with(Errc::out_of_memory).with(Effect::unknown);
    work.fail(error);
}

void Session::advance_close() {
    if (peer_closed_) {
        if (transfers.any_with_device() || std::exchange(close_acknowledged_, true)) return;
        outbox.send_control(bytes_of(wire::Close{.kind = wire::Kind::close_ack}));
        report_close();
        // The peer hangs up on getting that. Doing so first could lose it.
        host_->start_after(farewell_timer_, host_->options().peer_timeout);
    } else if (closing_ && !close_sent_ && workload.size() == 0 && responder.idle()) {
        close_sent_ = true;
        outbox.send_control(
            bytes_of(wire::Close{wire::Kind::close, withdrawn_ ? wire::Close::withdrawn : 0U}));
    }
}

void Session::on_close(bool withdrawn) {
    peer_closed_ = true;
    const Error closed = error(Errc::closed, "the peer closed it");
    if (!end_error_) end_error_ = closed;
    if (workload.any_detached()) close_error_ = closed.with(Effect::unknown);
    transfers.halt_all(closed);
    stop_exchange(closed);
    if (withdrawn && on_withdrawn) std::exchange(on_withdrawn, nullptr)();
}

void Session::on_close_ack() {
    wire::require(close_sent_, "a close was acknowledged that was never sent");
    end(end_error());
}

void Session::report_close() noexcept { close_error_ ? closes_.fail(*close_error_) : closes_.succeed(); }

// ---- Ending

void Session::abort() noexcept {
    if (host_->inherited()) return;
    const Ref<Session> alive(this);
    if (!ended_) {
        const Error aborted = error(Errc::cancelled, "this end aborted the connection");
        end(aborted);
        end_error_ = aborted.with(Errc::closed);
    }
    closing_ = true;
    discard_input();
    host_->release_owners();
}

void Session::on_link_lost(const Error& error) noexcept {
    if (peer_closed_) return end(end_error());
    const bool fenced = error.code() == Errc::revoked;
    const Error named = this->error(static_cast<Errc>(error.code().value()), cause_of(error));
    end(fenced ? named.with(Errc::peer_lost) : named, fenced ? &named : nullptr);
}

void Session::on_exception() noexcept {
    const Error thrown(std::current_exception());
    const auto code = static_cast<Errc>(thrown.code().value());
    end(error(code == Errc::task_failed ? Errc::out_of_memory : code, cause_of(thrown)));
}

void Session::end(const Error& error, const Error* native_error) noexcept {
    if (std::exchange(ended_, true)) return;
    const bool ordinary = error.code() == Errc::closed || error.code() == Errc::cancelled;
    log(ordinary ? LogLevel::info : LogLevel::warning, "connection ended: {}", error.message());
    link_->stop();
    outbox.close();
    pump_job_.unlink();
    farewell_timer_.stop();
    on_withdrawn = nullptr;

    if (!end_error_) end_error_ = error;
    if (error.code() != Errc::closed && !close_acknowledged_) close_error_ = error.with(Effect::unknown);
    transfers.on_link_stopped(native_error);
    stop_exchange(error);
    report_close();
    host_->remove(*this);
    host_->schedule(dispose_job_);  // the link may be on the stack
}

void Session::stop_exchange(const Error& error) noexcept {
    requester.clear();
    responder.clear();
    lender.end_all(ended_);
    workload.fail_all(error);
    receiver.finish(error);
    borrower.finish(error);
    lender.notification_window.close();
    lender.notifications.finish(error);
    lender.returned.finish(error);
}

void Session::discard_input() noexcept {
    const Error closed = end_error();
    receiver.inbox.discard(closed);
    borrower.offers.discard(closed);
    lender.notifications.discard(closed);
    lender.returned.discard(closed);
}

}  // namespace belay::detail
