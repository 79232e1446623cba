#include "layers/rpc/callee.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"
#include "layers/rpc/answer.hpp"

namespace belay::detail::rpc {

namespace {

/// One of a server's limits, and how much of it is taken and wanted.
struct Demand {
    std::size_t used, more, limit;
    const char* unit;
    const char* option;
};

BELAY_RARE Error excess(const Demand& demand) {
    if (demand.more > demand.limit) {
        return failure(Errc::too_large, "{} {} are over the server's ServerOptions::{} ({})", demand.more,
                       demand.unit, demand.option, demand.limit);
    }
    return failure(Errc::queue_full,
                   "the server is overloaded, with {} {} against its ServerOptions::{} ({}); try again later",
                   demand.used, demand.unit, demand.option, demand.limit);
}

}  // namespace

Callee::Running::Running(Callee& callee, CallId id, Operation<void> task)
    : callee_(callee), id_(id), task_(std::move(task)) {
    Internals::state(task_)->wake(*this);
}

Callee::Running::~Running() {
    if (task_) Internals::state(task_)->forget(*this);
}

void Callee::Running::run() {
    Internals::state(task_)->forget(*this);
    const Ref<Callee> callee(&callee_);
    const CallId id = id_;
    const Result<void> over = std::move(task_).take();
    callee->cancel(id);
    // Not to a caller that reads nothing: the call no longer counts, so these could pile up.
    if (!over && Session::of(callee->connection)->refusal() == nullptr) {
        tell(callee->connection, Kind::failure, id, encode_failure(over.error()));
    }
}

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

        const std::optional<Envelope> call = unseal(message->bytes());
        if (kind != Kind::call || !call || (!running_.empty() && running_.contains(id))) {
            connection.abort();
            break;
        }
        const Service::Method* method = service_->find(call->method);
        if (const std::optional<Error> error = refusal(*call, method)) {
            ++service_->totals.refused;
            // Waiting here holds back a caller that does not read its answers.
            co_await send_failure(connection, id, *error);
        } else {
            begin(*method, *call, *message);
        }
    }
    leave();
}

std::optional<Error> Callee::refusal(const Envelope& call, const Service::Method* method) const {
    if (service_->stopping()) return Error(Errc::refused, "the server is shutting down");
    // Even an empty request needs room, as its reply will.
    if (method != nullptr) return overload({1, std::max(call.body.size(), std::size_t{1})});
    return failure(Errc::unsupported, "the server has no method \"{}\"",
                   printable(std::as_bytes(std::span(call.method))));
}

std::optional<Error> Callee::overload(Load more) const {
    const belay::rpc::ServerOptions& limits = service_->options;
    const Load& total = service_->load;
    if (!fits(load.bytes, more.bytes, limits.max_bytes_per_connection)) {
        return excess(
            {load.bytes, more.bytes, limits.max_bytes_per_connection, "bytes", "max_bytes_per_connection"});
    }
    if (!fits(total.bytes, more.bytes, limits.max_bytes)) {
        return excess({total.bytes, more.bytes, limits.max_bytes, "bytes", "max_bytes"});
    }
    if (!fits(load.calls, more.calls, limits.max_calls_per_connection)) {
        return excess(
            {load.calls, more.calls, limits.max_calls_per_connection, "calls", "max_calls_per_connection"});
    }
    if (!fits(total.calls, more.calls, limits.max_calls)) {
        return excess({total.calls, more.calls, limits.max_calls, "calls", "max_calls"});
    }
    return std::nullopt;
}

[[gnu::flatten]] void Callee::begin(const Service::Method& method, const Envelope& call,
                                    const Message& message) {
    const CallId id = id_of(message.tag());

    Operation<void> task = service_->host().spawn(answer(*this, method, call, message));
    if (task.ready()) {
        if (!std::move(task).take()) connection.abort();  // there was no memory even to say so
        return;
    }
    // The handler may have destroyed the server.
    if (linked()) keep(id, std::move(task), call.timeout);
}

void Callee::keep(CallId id, Operation<void> task, Duration timeout) {
    running_.try_emplace(id, *this, id, std::move(task).timeout(timeout));
}

// The handler's destructors run only once the table is in order again.
void Callee::cancel(CallId id) noexcept { static_cast<void>(running_.extract(id)); }

void Callee::dismiss(const Error& error) noexcept {
    // A goodbye with no effect waits for every call, so any that is still here has ended just now, perhaps by
    // its timeout.
    RecycledVector<CallId> admitted;
    for (const auto& [id, call] : running_) {
        if (error.effect() == Effect::none) admitted.push_back(id);
    }
    for (const CallId id : admitted)
        tell(connection, Kind::failure, id, encode_failure(Error(Errc::timed_out, Effect::unknown)));
    tell(connection, Kind::goodbye, 0, encode_failure(error));
    leave();
}

void Callee::leave() noexcept {
    const Ref<Callee> alive(this);
    service_->remove(*this);
    reader_ = {};
    while (!running_.empty()) cancel(running_.begin()->first);
}

}  // namespace belay::detail::rpc
