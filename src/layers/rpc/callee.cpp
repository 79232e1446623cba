#include "layers/rpc/callee.hpp"

#include "base/failure.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace belay::detail::rpc {

namespace {

BELAY_RARE Error over_limit(std::size_t used, std::size_t more, std::size_t limit, const char* unit,
                            const char* option) {
    if (more > limit) {
        return failure(Errc::too_large, "{} {} are over the server's ServerOptions::{} ({})", more, unit,
                       option, limit);
    }
    return failure(Errc::queue_full,
                   "the server is overloaded, with {} {} against its ServerOptions::{} ({}); try again later",
                   used, unit, option, limit);
}

}  // namespace

void Callee::start() {
    service_->add(*this);
    Operation<void> reader = service_->host().spawn(read_calls());
    if (linked()) reader_ = std::move(reader);
}

Task<> Callee::read_calls() {
    const Ref<Callee> alive(this);
    while (linked()) {
        const Result<Message> message = co_await connection.receive(to_server).result();
        if (!message) break;
        const Kind kind = kind_of(message->tag());
        const CallId id = id_of(message->tag());
        if (kind == Kind::cancel) {
            cancel(id);
            continue;
        }

        const std::optional<CallFields> call = decode_call(message->bytes());
        if (kind != Kind::call || !call || (!running_.empty() && running_.contains(id))) {
            connection.abort();
            break;
        }
        const Service::Method* method = service_->find(call->method);
        if (const std::optional<Error> error = refusal(*call, method)) {
            ++service_->totals.refused;
            // Waiting here holds back a caller that does not read its answers.
            co_await send_failure(connection, id, *error);
        } else if (linked()) {
            begin(*method, *call, *message);
        }
    }
    stop();
}

std::optional<Error> Callee::refusal(const CallFields& call, const Service::Method* method) {
    if (service_->stopping()) return Error(Errc::refused, "the server is shutting down");
    // Even an empty request needs room, as its reply will.
    if (method != nullptr) return make_room({1, std::max(call.body.size(), std::size_t{1})});
    return failure(Errc::unsupported, "the server has no method \"{}\"", printable(call.method));
}

std::optional<Error> Callee::make_room(Usage more) {
    const ServerOptions& limits = service_->options;
    const auto fits_total = [&] {
        return fits(service_->usage.bytes, more.bytes, limits.max_bytes) &&
               fits(service_->usage.calls, more.calls, limits.max_calls);
    };
    if (!has_room(more)) return check_limits(more);
    while (!fits_total()) {
        if (!service_->evict_stalled_caller(*this)) return check_limits(more);
    }
    return std::nullopt;
}

// Whether only other callers can be in the way.
bool Callee::has_room(Usage more) const noexcept {
    const ServerOptions& limits = service_->options;
    return fits(usage.bytes, more.bytes, std::min(limits.max_bytes_per_connection, limits.max_bytes)) &&
           fits(usage.calls, more.calls, std::min(limits.max_calls_per_connection, limits.max_calls));
}

TimePoint Callee::observe_stall(TimePoint now) noexcept {
    const Session& session = *Session::of(connection);
    const bool waiting = !running_.empty() &&
                         (replies_undelivered > 0 || !session.replies.idle() || !session.transfers.idle());
    const bool progressed = std::exchange(progress_seen_, session.progress()) != session.progress();
    if (!waiting || progressed) waiting_since_ = never;
    if (waiting) waiting_since_ = std::min(waiting_since_, now);
    return waiting_since_;
}

void Callee::evict() noexcept {
    const Ref<Callee> alive(this);
    Session& session = *Session::of(connection);
    log(LogLevel::warning, "ending {} calls of a stalled caller, as others need the room (peer {} over {})",
        running_.size(), session.info().peer, session.info().transport);
    const RecycledVector<std::byte> failure =
        encode_failure(connection, Error(Errc::timed_out,
                                         "the server needed the room, and this caller had made no progress "
                                         "for its ServerOptions::stall_time",
                                         Effect::unknown));
    while (!running_.empty()) {
        const CallId id = running_.begin()->first;
        cancel(id);
        post_control(connection, Kind::failure, id, failure);
    }
    // Such failures would pile up for a caller that goes on calling and reads nothing.
    if (session.open() && !session.accepts_work()) connection.abort();
}

std::optional<Error> Callee::check_limits(Usage more) const {
    std::optional<Error> error;
    const auto check = [&error](auto used, auto added, auto limit, const char* unit, const char* option) {
        if (!fits(used, added, limit) && !error) error = over_limit(used, added, limit, unit, option);
    };
    const ServerOptions& limits = service_->options;
    check(usage.bytes, more.bytes, limits.max_bytes_per_connection, "bytes", "max_bytes_per_connection");
    check(service_->usage.bytes, more.bytes, limits.max_bytes, "bytes", "max_bytes");
    check(usage.calls, more.calls, limits.max_calls_per_connection, "calls", "max_calls_per_connection");
    check(service_->usage.calls, more.calls, limits.max_calls, "calls", "max_calls");
    return error;
}

[[gnu::flatten]] void Callee::begin(const Service::Method& method, const CallFields& call,
                                    const Message& message) {
    const CallId id = id_of(message.tag());

    Operation<void> task = service_->host().spawn(answer(*this, method, call, message));
    if (task.ready()) {
        if (!std::move(task).take()) connection.abort();  // Not even a failure could be sent.
        return;
    }
    // The handler may have destroyed the server.
    if (linked()) add_running(id, std::move(task), call.timeout);
}

void Callee::add_running(CallId id, Operation<void> task, Duration timeout) {
    running_.try_emplace(id, *this, id, std::move(task).timeout(timeout));
    service_->watch_for_stalls();
}

void Callee::on_finished(CallId id, const Result<void>& result) {
    const Ref<Callee> alive(this);
    cancel(id);
    // A caller that reads nothing is not told. The call no longer counts, so such messages could pile up.
    if (!result && Session::of(connection)->refusal() == nullptr)
        post_control(connection, Kind::failure, id, encode_failure(connection, result.error()));
}

// The handler's destructors run only once the table is in order again.
void Callee::cancel(CallId id) noexcept { static_cast<void>(running_.extract(id)); }

void Callee::disconnect(const Error& error) noexcept {
    const Ref<Callee> alive(this);
    // A goodbye with Effect::none follows the end of every call, so any still listed has just timed out.
    RecycledVector<CallId> admitted;
    for (const auto& [id, call] : running_) {
        if (error.effect() == Effect::none) admitted.push_back(id);
    }
    for (const CallId id : admitted)
        post_control(connection, Kind::failure, id,
                     encode_failure(connection, Error(Errc::timed_out, Effect::unknown)));
    post_control(connection, Kind::goodbye, 0, encode_failure(connection, error));
    stop();
}

void Callee::stop() noexcept {
    const Ref<Callee> alive(this);
    service_->remove(*this);
    reader_ = {};
    while (!running_.empty()) cancel(running_.begin()->first);
}

}  // namespace belay::detail::rpc
