#include "layers/rpc/call.hpp"

#include "base/failure.hpp"

namespace belay::detail::rpc {

namespace {

Error too_large_a_reply(const Caller& caller, std::size_t size, std::size_t limit) {
    const std::string cause =
        fmt::format("a reply of {} bytes is over ClientOptions::max_reply_size ({})", size, limit);
    return caller.session().error(Errc::too_large, cause).with(Effect::unknown);
}

Task<Result<Message>> read_reply(Caller& caller, RemoteRegion region, std::size_t limit) {
    if (region.size() > limit) co_return too_large_a_reply(caller, region.size(), limit);
    co_return co_await read_lent(caller.connection, std::move(region));
}

Task<Result<Message>> open_and_read_reply(Caller& caller, Token token, std::size_t limit) {
    RemoteRegion region = co_await caller.connection.open(token);
    co_return co_await read_reply(caller, std::move(region), limit);
}

}  // namespace

Token Call::lend(const Attachment& attachment) {
    return leases_.emplace_back(rpc::lend(caller_->connection, attachment)).token();
}

Buffer Call::copy(ConstBytes request) {
    Session& session = caller_->session();
    session.messages.sender.check_room_to_copy(request.size());
    session.messages.sender.bytes_copied += request.size();
    counted_by_ = {&session.messages.sender, Uncount{request.size()}};
    return session.host().pool().copy(request);
}

void Call::send(CallId id, ConstBytes message) {
    id_ = id;
    if (!send_at_once(caller_->connection, Kind::call, id, message)) enqueue(message);
}

void Call::enqueue(ConstBytes message) {
    Operation<void> sending = send_data(caller_->connection, Kind::call, id_, message);
    if (!sending.ready()) {
        sending_ = std::move(sending);
    } else if (const Result<void> sent = std::move(sending).take(); !sent) {
        abandon(sent.error());
    }
}

bool Call::take_small_reply(ConstBytes reply) noexcept {
    if (!leases_.empty() || sending_ || reply.size() > max_reply_size_) return false;
    std::exchange(caller_, {})->release_id(id_);
    succeed_with([&] { return Internals::make<Message>(reply, tag_of(Kind::reply, id_)); });
    return true;
}

void Call::on_answer(Message&& reply) {
    if (reply.size() > max_reply_size_)
        return on_answer(too_large_a_reply(*caller_, reply.size(), max_reply_size_));
    caller_->release_id(id_);
    if (!leases_.empty()) return spawn(fence(std::move(reply)));
    succeed(std::move(reply));
    release_all();
}

void Call::on_answer(const Error& error) {
    caller_->release_id(id_);
    spawn(fence(error));
}

void Call::on_lent_reply(const Token& token) {
    caller_->release_id(id_);
    spawn(fetch(open_and_read_reply(*caller_, token, max_reply_size_)));
}

void Call::on_lending_reply(Message&& message) {
    caller_->release_id(id_);
    spawn(fetch(open_reply(std::move(message))));
}

Task<Result<Message>> Call::open_reply(Message message) {
    Caller& caller = *caller_;
    const CallFields fields = decode_call(message.bytes()).value_or(CallFields{});
    if (fields.body.size() > max_reply_size_)
        co_return too_large_a_reply(caller, fields.body.size(), max_reply_size_);
    std::vector<RemoteRegion> opened = co_await open_all(caller.connection, fields);
    Result<Message> body = first_part(message, fields.body.size());
    if (fields.body_is_lent) {
        RemoteRegion lent = std::move(opened.back());
        opened.pop_back();
        body = co_await read_reply(caller, std::move(lent), max_reply_size_);
    }
    if (body && regions != nullptr) *regions = std::move(opened);
    co_return body;
}

void Call::spawn(Task<> rest) {
    const Ref<Call> alive(this);
    Operation<void> task = caller_->session().host().spawn(std::move(rest));
    if (!ready()) task_ = std::move(task);
}

Task<> Call::fetch(Task<Result<Message>> reading) {
    const Ref<Call> alive(this);
    const Ref<Caller> caller = caller_;
    Result<Message> reply;
    try {
        reply = co_await std::move(reading);
    } catch (const Exception& exception) {
        reply = exception.error();
    }
    if (!reply) {
        post_control(caller->connection, Kind::cancel, id_);
        // A server withdraws a reply when its own timer for the call runs out, or when it is destroyed.
        if (reply.error().code() == Errc::revoked) {
            const Session& session = caller->session();
            reply = session.host().now() >= deadline_
                        ? session.error(Errc::timed_out)
                        : session.error(Errc::closed, "the server withdrew its reply");
        }
        reply = reply.error().with(Effect::unknown);
    }
    co_await fence(std::move(reply));
}

Task<> Call::fence(Result<Message> answer) {
    const Ref<Call> alive(this);
    RecycledVector<Lease> leases = std::move(leases_);
    // All the revokes start together, as each may take a round trip.
    for (Lease& lease : leases) static_cast<void>(lease.revoke());
    for (Lease& lease : leases) static_cast<void>(co_await lease.revoke().result());
    answer ? succeed(std::move(*answer)) : fail(answer.error());
    release_all();
}

void Call::abandon(const Error& error, Notify notify) noexcept {
    // Each step may run an owner's destructor, which may cancel or drop this very call.
    const Ref<Call> alive(this);
    const Ref<Caller> caller = std::move(caller_);
    if (!caller) return;
    caller->release_id(id_);
    const bool unsent = withdraw();
    fail(unsent ? error.with(Effect::none) : error);
    if (!unsent && notify == Notify::server) post_control(caller->connection, Kind::cancel, id_);
    task_.cancel();
    release_all();
}

void Call::on_cancel(Errc why) noexcept {
    if (caller_) abandon(caller_->session().error(why).with(Effect::unknown), Notify::server);
}

void Call::on_detach() noexcept {
    for (const Lease& lease : leases_) owned_lease_of(lease)->mark_busy();
}

// Returns true if the server will never see the call.
bool Call::withdraw() noexcept {
    if (!sending_) return false;
    sending_.cancel();
    const Result<void> sent = std::move(sending_).take();
    return !sent && sent.error().effect() == Effect::none;
}

void Call::release_all() noexcept {
    counted_by_.reset();
    const Ref<Caller> caller = std::move(caller_);
    const Operation<void> sending = std::move(sending_);
    const RecycledVector<Lease> leases = std::move(leases_);
}

}  // namespace belay::detail::rpc
