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

// A large message is sliced rather than copied.
Message first_part(const Message& message, std::size_t size) {
    if (size <= Message::small_capacity) return Internals::make<Message>(message.bytes().first(size), Tag{});
    return Internals::make<Message>(Internals::buffer(message).slice(0, size), Tag{});
}

// Opens the caller's leases, and reads the body if that was lent. Returns an empty Reply, or the failure.
Task<Reply> open_lent(Admission& admission, const CallFields& call, Request& request) try {
    const bool body_is_lent = call.body_is_lent;
    RecycledVector<Operation<RemoteRegion>> opens;
    for (std::size_t index = 0; index < call.token_count(); ++index)
        opens.push_back(request.connection.open(call.token(index)));
    for (Operation<RemoteRegion>& open : opens) request.regions.push_back(co_await open);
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
    return {Errc::task_failed,
            fmt::format("the handler of \"{}\" threw: {}", method,
                        thrown.code() == Errc::task_failed ? cause_of(thrown) : thrown.message()),
            Effect::unknown};
}

// Returns null if the reply can be sent.
const Error* failure_of(const Reply& reply) noexcept {
    const Buffer& buffer = Internals::buffer(reply);
    if (!buffer) return Internals::state(reply).get();
    return is_backed(buffer) ? refusal(buffer, false) : &truncated_file();
}

ConstBytes contents_of(const Reply& reply) noexcept {
    const Buffer& buffer = Internals::buffer(reply);
    return buffer ? host_bytes(buffer) : ConstBytes(Internals::bytes(reply));
}

Task<> lend_reply(Callee& callee, CallId id, Reply reply) {
    Buffer buffer = std::move(Internals::buffer(reply));
    if (!buffer) buffer = callee.service().host().pool().copy(contents_of(reply));
    reply = {};
    Lease lease = callee.connection.lend(std::move(buffer), {.access = Access::read}).take().value();
    const Token token = lease.token();
    co_await send_data(callee.connection, Kind::lent_reply, id, token.bytes);
    static_cast<void>(co_await lease.ended().result());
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
    if (failure_of(reply) == nullptr && contents.size() <= callee.service().options.inline_limit &&
        send_at_once(callee.connection, Kind::reply, id, contents)) {
        admission.counter = &ServerStats::answered;
        co_return;
    }
    request.body = {};
    co_await deliver(admission, id, std::move(reply));
}

Task<> send_failure(Connection connection, CallId id, Error error) {
    const RecycledVector<std::byte> failure = encode_failure(error);
    const Result<void> sent = co_await send_control(connection, Kind::failure, id, failure).result();
    if (!sent && Session::of(connection)->open()) connection.abort();
}

}  // namespace belay::detail::rpc
