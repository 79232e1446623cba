// The life of one call at the server.
#include "base/failure.hpp"
#include "layers/rpc/callee.hpp"

namespace belay::detail::rpc {

namespace {

using belay::rpc::Request;

/// A call's share of its server's limits, and its entry in the totals.
class Admission : Immovable {
public:
    explicit Admission(Callee& callee) noexcept : callee_(&callee) {
        ++callee.usage.calls;
        ++callee.service().usage.calls;
    }
    ~Admission() {
        Service& service = callee_->service();
        ++(service.totals.*counter);
        hold(0);
        if (delivering_) --callee_->replies_undelivered;
        --callee_->usage.calls;
        service.on_call_ended();
    }

    Callee& callee() const noexcept { return *callee_; }
    /// Sets how many bytes the call holds.
    void hold(std::size_t bytes) noexcept {
        const std::size_t change = bytes - std::exchange(bytes_, bytes);
        callee_->usage.bytes += change;
        callee_->service().usage.bytes += change;
    }

    void begin_delivery() noexcept {
        delivering_ = true;
        ++callee_->replies_undelivered;
    }

    std::uint64_t ServerStats::* counter = &ServerStats::cancelled;

private:
    Ref<Callee> callee_;
    std::size_t bytes_ = 0;
    bool delivering_ = false;
};

// Opens the caller's leases, and reads the body if that was lent. Returns an empty Reply, or the failure.
Task<Reply> open_lent(Admission& admission, const CallFields& call, Request& request) try {
    const bool body_is_lent = call.body_is_lent;
    request.regions = co_await open_all(request.connection, call);
    if (!body_is_lent) co_return {};

    RemoteRegion lent = std::move(request.regions.back());
    request.regions.pop_back();
    if (std::optional<Error> error = admission.callee().make_room({.bytes = lent.size()})) {
        admission.counter = &ServerStats::refused;
        co_return *error;
    }
    admission.hold(lent.size());
    request.body = co_await read_lent(request.connection, std::move(lent));
    co_return {};
} catch (const Exception& exception) {
    co_return exception.error().with(Effect::none);
}

// The thrown code is not passed on, as `peer_lost`, say, would seem to be about the caller's connection.
Error thrown_by(const std::string& method) {
    const Error thrown(std::current_exception());
    const Error error{Errc::task_failed,
                      fmt::format("the handler of \"{}\" threw: {}", method,
                                  thrown.code() == Errc::task_failed ? cause_of(thrown) : thrown.message()),
                      Effect::unknown};
    return error.with_application_code(thrown.application_code());
}

// Returns null if the reply can be sent.
const Error* failure_of(const Reply& reply) noexcept {
    const Buffer& buffer = Internals::buffer(reply);
    if (!buffer) return Internals::state(reply).get();
    return is_backed(buffer) ? host_refusal(buffer, false) : &truncated_file();
}

ConstBytes contents_of(const Reply& reply) noexcept {
    const Buffer& buffer = Internals::buffer(reply);
    return buffer && !is_on_gpu(buffer) ? host_bytes(buffer) : ConstBytes(Internals::bytes(reply));
}

Lease lend_body(Callee& callee, Reply& reply) {
    Buffer buffer = std::move(Internals::buffer(reply));
    if (!buffer) buffer = callee.service().host().pool().copy(contents_of(reply));
    Internals::bytes(reply) = RecycledVector<std::byte>();
    return lend(callee.connection, {std::move(buffer), {.access = Access::read}});
}

Task<> lend_reply(Callee& callee, CallId id, Reply reply) {
    Lease lease = lend_body(callee, reply);
    const Token token = lease.token();
    co_await send_data(callee.connection, Kind::lent_reply, id, token.bytes);
    static_cast<void>(co_await lease.ended().result());
}

// Until the caller has opened every attachment, the end of the call revokes them.
Task<> send_lending_reply(Callee& callee, CallId id, Reply reply) {
    if (!Session::of(callee.connection)->outbox.peer_has(wire::rpc_extras))
        raise(Errc::unsupported, "the reply lends memory, which a caller of version 0.1 cannot take");
    if (Internals::attachments(reply).size() > max_attachments) {
        raise(Errc::too_large, "a reply can lend {} attachments, not {}; one may have any number of pages",
              max_attachments, Internals::attachments(reply).size());
    }
    RecycledVector<Lease> leases;
    RecycledVector<Token> tokens;
    for (const Attachment& attachment : std::exchange(Internals::attachments(reply), {}))
        tokens.push_back(leases.emplace_back(lend(callee.connection, attachment)).token());
    const bool body_is_lent = contents_of(reply).size() > callee.service().options.inline_limit;
    Lease body = body_is_lent ? lend_body(callee, reply) : Lease();
    if (body) tokens.push_back(body.token());

    RecycledVector<std::byte> space;
    const CallFields fields{
        contents_of(reply), {}, std::as_bytes(std::span(tokens)), Duration::max(), body_is_lent};
    co_await send_data(callee.connection, Kind::lending_reply, id, encode_call(fields, space));
    for (const Lease& lease : leases) co_await owned_lease_of(lease)->when_opened();
    if (body) static_cast<void>(co_await body.ended().result());
    for (Lease& lease : leases) {
        owned_lease_of(lease)->leave_to_peer();
        Internals::state(lease) = {};
    }
}

Task<> deliver(Admission& admission, CallId id, Reply reply) {
    Callee& callee = admission.callee();
    const ConstBytes contents = contents_of(reply);
    admission.hold(contents.size());
    admission.begin_delivery();
    Result<void> sent;
    try {
        if (const Error* error = failure_of(reply)) {
            sent = Internals::buffer(reply) ? error->with(Effect::unknown) : *error;
        } else if (!Internals::attachments(reply).empty()) {
            co_await send_lending_reply(callee, id, std::move(reply));
        } else if (contents.size() > callee.service().options.inline_limit) {
            co_await lend_reply(callee, id, std::move(reply));
        } else {
            co_await send_data(callee.connection, Kind::reply, id, contents);
        }
    } catch (const Exception& exception) {
        sent = exception.error().with(Effect::unknown);
    }
    if (admission.counter != &ServerStats::refused)
        admission.counter = sent ? &ServerStats::answered : &ServerStats::failed;
    if (!sent) co_await send_failure(callee.connection, id, sent.error());
}

}  // namespace

Task<> answer(Callee& callee, const Service::Method& method, const CallFields& call, const Message& message) {
    const CallId id = id_of(message.tag());
    Admission admission(callee);
    admission.hold(call.body.size());
    Request request(first_part(message, call.body.size()), callee.connection, call.timeout);
    Reply reply;
    try {
        if (!call.tokens.empty()) reply = co_await open_lent(admission, call, request);
        if (failure_of(reply) == nullptr) reply = co_await method.second(std::move(request));
    } catch (...) {
        reply = thrown_by(method.first);
    }
    // Releasing the regions before the reply saves the caller a recall.
    request.regions.clear();  // NOLINT(bugprone-use-after-move): the handler got a reference.

    // The handler has destroyed the server, whose goodbye has told the caller so.
    if (!callee.linked()) co_return;

    const ConstBytes contents = contents_of(reply);
    if (failure_of(reply) == nullptr && Internals::attachments(reply).empty() &&
        contents.size() <= callee.service().options.inline_limit &&
        send_at_once(callee.connection, Kind::reply, id, contents)) {
        admission.counter = &ServerStats::answered;
        co_return;
    }
    request.body = {};
    co_await deliver(admission, id, std::move(reply));
}

Task<> send_failure(Connection connection, CallId id, Error error) {
    const RecycledVector<std::byte> failure = encode_failure(connection, error);
    const Result<void> sent = co_await send_control(connection, Kind::failure, id, failure).result();
    if (!sent && Session::of(connection)->open()) connection.abort();
}

}  // namespace belay::detail::rpc
