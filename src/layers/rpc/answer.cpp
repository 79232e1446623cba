#include "layers/rpc/answer.hpp"

#include "base/failure.hpp"
#include "layers/rpc/pull.hpp"

namespace belay::detail::rpc {

namespace {

using belay::rpc::Reply;
using belay::rpc::Request;
using belay::rpc::ServerStats;

/// A call's share of its server's limits, and its entry in the totals.
class Admission : Pinned {
public:
    explicit Admission(Callee& callee) noexcept : callee_(&callee) {
        ++callee.load.calls;
        ++callee.service().load.calls;
    }
    ~Admission() {
        Service& service = callee_->service();
        ++(service.totals.*ending);
        hold(0);
        --callee_->load.calls;
        service.on_call_over();
    }

    Callee& callee() const noexcept { return *callee_; }
    /// In place of what it held before.
    void hold(std::size_t bytes) noexcept {
        const std::size_t change = bytes - std::exchange(bytes_, bytes);
        callee_->load.bytes += change;
        callee_->service().load.bytes += change;
    }

    std::uint64_t ServerStats::* ending = &ServerStats::cancelled;

private:
    Ref<Callee> callee_;
    std::size_t bytes_ = 0;
};

// Leaves the bytes of `message` where they are.
Message first_part(const Message& message, std::size_t size) {
    if (size <= Message::small_capacity) return Internals::make<Message>(message.bytes().first(size), Tag{});
    return Internals::make<Message>(Internals::buffer(message).slice(0, size), Tag{});
}

// Opens what the caller lent, and reads the body if that is among it. Returns an empty reply, or the failure.
Task<Reply> borrow(Admission& admission, const Envelope& call, Request& request) {
    const bool body_is_lent = call.body_is_lent;
    RecycledVector<Operation<RemoteRegion>> opens;
    for (std::size_t index = 0; index < call.token_count(); ++index) {
        opens.push_back(request.connection.open(call.token(index)));
    }
    for (Operation<RemoteRegion>& open : opens) {
        Result<RemoteRegion> region = co_await open.result();
        if (!region) co_return region.error().with(Effect::none);
        request.regions.push_back(std::move(*region));
    }
    if (!body_is_lent) co_return {};

    RemoteRegion lent = std::move(request.regions.back());
    request.regions.pop_back();
    if (std::optional<Error> error = admission.callee().overload({.bytes = lent.size()})) {
        admission.ending = &ServerStats::refused;
        co_return *error;
    }
    admission.hold(lent.size());
    Result<Message> body = co_await pull(request.connection, std::move(lent));
    if (!body) co_return body.error().with(Effect::none);
    request.body = std::move(*body);
    co_return {};
}

// Not under the code of what was thrown: `peer_lost`, say, would seem to be about the caller's connection.
Error thrown_by(const std::string& method) {
    const Error thrown(std::current_exception());
    return {Errc::task_failed,
            fmt::format("the handler of \"{}\" threw: {}", method,
                        thrown.code() == Errc::task_failed ? cause_of(thrown) : thrown.message()),
            Effect::unknown};
}

// Null if the reply can be sent.
const Error* failure_of(const Reply& reply) noexcept {
    const Buffer& buffer = Internals::buffer(reply);
    return buffer ? refusal(buffer, false) : Internals::state(reply).get();
}

ConstBytes contents_of(const Reply& reply) noexcept {
    const Buffer& buffer = Internals::buffer(reply);
    return buffer ? memory_of(buffer) : ConstBytes(Internals::bytes(reply));
}

Buffer buffer_of(Reply& reply, Pool& pool) {
    Buffer& buffer = Internals::buffer(reply);
    return buffer ? std::move(buffer) : pool.copy(contents_of(reply));
}

Task<Result<void>> lend_reply(Callee& callee, CallId id, Reply& reply) {
    Lease lease;
    try {
        lease =
            callee.connection.lend(buffer_of(reply, callee.service().host().pool()), {.access = Access::read})
                .take()
                .value();
    } catch (const Exception& exception) {
        co_return exception.error();
    }
    reply = {};
    const Token token = lease.token();
    Result<void> sent = co_await callee.connection.send(token.bytes, tag_of(Kind::lent_reply, id)).result();
    if (sent) static_cast<void>(co_await lease.ended().result());
    co_return sent;
}

Task<> deliver(Admission& admission, CallId id, Reply reply) {
    Callee& callee = admission.callee();
    const ConstBytes contents = contents_of(reply);
    admission.hold(contents.size());
    Result<void> sent;
    if (const Error* error = failure_of(reply)) {
        sent = Internals::buffer(reply) ? error->with(Effect::unknown) : *error;
    } else {
        if (contents.size() > callee.service().options.inline_limit) {
            sent = co_await lend_reply(callee, id, reply);
        } else {
            sent = co_await callee.connection.send(contents, tag_of(Kind::reply, id)).result();
        }
        if (!sent) sent = sent.error().with(Effect::unknown);
    }
    if (admission.ending != &ServerStats::refused) {
        admission.ending = sent ? &ServerStats::answered : &ServerStats::failed;
    }
    if (!sent) co_await send_failure(callee.connection, id, sent.error());
}

}  // namespace

Task<> answer(Callee& callee, const Service::Method& method, const Envelope& call, const Message& message) {
    const CallId id = id_of(message.tag());
    Admission admission(callee);
    admission.hold(call.body.size());
    Request request(first_part(message, call.body.size()), callee.connection, call.timeout);
    Reply reply;
    try {
        if (!call.tokens.empty()) reply = co_await borrow(admission, call, request);
        if (failure_of(reply) == nullptr) reply = co_await method.second(std::move(request));
    } catch (...) {
        reply = thrown_by(method.first);
    }
    // Released before the reply goes, so that the caller's fences need not ask.
    request.regions.clear();  // NOLINT(bugprone-use-after-move): a handler is only lent it

    // The handler has destroyed the server, whose goodbye has told the caller so.
    if (!callee.linked()) co_return;

    const ConstBytes contents = contents_of(reply);
    if (failure_of(reply) == nullptr && contents.size() <= callee.service().options.inline_limit &&
        Session::of(callee.connection)->send_at_once(contents, tag_of(Kind::reply, id))) {
        admission.ending = &ServerStats::answered;
        co_return;
    }
    request.body = {};
    co_await deliver(admission, id, std::move(reply));
}

Task<> send_failure(Connection connection, CallId id, Error error) {
    const RecycledVector<std::byte> failure = encode_failure(error);
    const Result<void> sent = co_await send_ending(connection, Kind::failure, id, failure).result();
    if (!sent && Session::of(connection)->open()) connection.abort();
}

}  // namespace belay::detail::rpc
