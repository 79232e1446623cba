#include "layers/rpc/caller.hpp"

#include "base/failure.hpp"
#include "layers/rpc/call.hpp"

namespace belay::detail::rpc {

Ref<Caller> Caller::of(Connection connection) {
    Session& session = *Session::of(connection);
    session.host().check_thread();
    if (Interceptor* existing = session.messages.receiver.interceptor)
        return Ref(static_cast<Caller*>(existing));
    Ref<Caller> caller(new Caller(std::move(connection)));
    session.messages.receiver.interceptor = caller.get();
    if (session.open()) caller->reader_ = session.host().spawn(caller->read_answers(caller->connection));
    return caller;
}

[[gnu::flatten]] Operation<Message> Caller::call(std::string_view method, ConstBytes bytes, Buffer* buffer,
                                                 const ClientOptions& limits, const CallOptions& options) {
    const bool valid = !end_error_ && session().refusal() == nullptr && !free_slots_.empty() &&
                       !method.empty() && method.size() <= max_method_size && options.lend.empty() &&
                       options.timeout > Duration::zero();
    if (!valid) check(method, options);
    auto call =
        make_ref<Call>(*this, limits.max_reply_size, session().host().deadline_after(options.timeout));
    if (buffer != nullptr) {
        bytes = buffer->bytes();
        if (!is_backed(*buffer)) truncated_file().raise();
    }
    CallFields fields{bytes, method, {}, options.timeout, bytes.size() > limits.inline_limit};
    const RecycledVector<Token> tokens = fields.body_is_lent || !options.lend.empty()
                                             ? lend_for(*call, fields, buffer, options.lend)
                                             : RecycledVector<Token>();
    fields.tokens = std::as_bytes(std::span(tokens));

    const ConstBytes message = encode_call(fields, outgoing_);
    call->send(allocate_id(*call), message);
    if (!call->ready()) call->mark_pending();
    if (options.timeout != Duration::max()) call->cancel_after(options.timeout);
    return Operation<Message>(std::move(call));
}

RecycledVector<Token> Caller::lend_for(Call& call, CallFields& fields, Buffer* buffer,
                                       std::span<const Attachment> attachments) {
    RecycledVector<Token> tokens;
    for (const Attachment& attachment : attachments) tokens.push_back(call.lend(attachment));
    if (fields.body_is_lent) {
        const ConstBytes body = std::exchange(fields.body, {});
        Buffer memory = buffer != nullptr ? std::move(*buffer) : call.copy(body);
        tokens.push_back(call.lend({std::move(memory), {.access = Access::read}}));
    }
    return tokens;
}

void Caller::check(std::string_view method, const CallOptions& options) const {
    if (end_error_) end_error_->raise();
    if (const Error* error = session().refusal()) error->raise();
    if (method.empty() || method.size() > max_method_size) {
        raise(Errc::invalid_argument, "a method's name has 1 to {} bytes, not {}", max_method_size,
              method.size());
    }
    if (options.lend.size() > max_attachments) {
        raise(Errc::too_large, "a call can lend {} attachments, not {}; one may have any number of pages",
              max_attachments, options.lend.size());
    }
    if (options.timeout <= Duration::zero()) session().error(Errc::timed_out).raise();
    if (!free_slots_.empty()) return;
    if (slots_.size() >=
        std::min(session().host().options().max_queued_operations, std::size_t{1} << index_bits)) {
        session()
            .error(Errc::queue_full, fmt::format("{} calls are unanswered; await some, or raise "
                                                 "Options::max_queued_operations",
                                                 slots_.size()))
            .raise();
    }
}

CallId Caller::allocate_id(Call& call) {
    if (free_slots_.empty()) {
        slots_.emplace_back();
        free_slots_.reserve(slots_.capacity());  // This keeps release_id() from failing.
        free_slots_.push_back(static_cast<std::uint32_t>(slots_.size() - 1));
    }
    const std::uint32_t index = free_slots_.back();
    free_slots_.pop_back();
    slots_[index] = {&call, id_of((++session().layer_sequence << index_bits) | index)};
    return slots_[index].id;
}

Call* Caller::find(CallId id) const noexcept {
    const std::size_t index = id % (CallId{1} << index_bits);
    return index < slots_.size() && slots_[index].id == id ? slots_[index].call : nullptr;
}

void Caller::release_id(CallId id) noexcept {
    if (find(id) == nullptr) return;
    const auto index = static_cast<std::uint32_t>(id % (CallId{1} << index_bits));
    slots_[index].call = nullptr;
    free_slots_.push_back(index);
}

[[gnu::flatten]] bool Caller::intercept(ConstBytes contents, Tag tag) noexcept {
    Call* call = kind_of(tag.value) == Kind::reply ? find(id_of(tag.value)) : nullptr;
    // If the call held the last reference, ending it here would close the connection under its link.
    return call != nullptr && references() > 1 && call->take_small_reply(contents);
}

// The last call to end may destroy this object, so the coroutine has its own Connection.
Task<> Caller::read_answers(Connection source) {
    while (true) {
        Result<Message> answer = co_await source.receive(to_client).result();
        const Ref<Caller> alive(this);
        if (!answer) co_return end(answer.error().with(Effect::unknown));
        if (on_answer(std::move(*answer))) continue;
        end(session()
                .error(Errc::protocol_error, "the server sent a malformed answer")
                .with(Effect::unknown));
        co_return connection.abort();
    }
}

bool Caller::on_answer(Message&& answer) {
    const CallId id = id_of(answer.tag());
    const Kind kind = kind_of(answer.tag());
    Call* call = find(id);
    if (kind == Kind::reply) {
        if (call != nullptr) call->on_answer(std::move(answer));
        return true;
    }
    if (kind == Kind::lent_reply) {
        if (answer.size() != sizeof(Token)) return false;
        if (call != nullptr) call->on_lent_reply(answer.load<Token>());
        return true;
    }
    if (kind == Kind::lending_reply) {
        if (!decode_call(answer.bytes())) return false;
        if (call != nullptr) call->on_lending_reply(std::move(answer));
        return true;
    }

    const std::optional<Error> error = decode_failure(connection, answer.bytes());
    if (!error || (kind != Kind::failure && kind != Kind::goodbye)) return false;
    if (kind == Kind::goodbye) {
        end(*error);
    } else if (call != nullptr) {
        call->on_answer(*error);
    }
    return true;
}

void Caller::end(const Error& error) noexcept {
    // After an abort, later calls fail with `closed`, as later operations do.
    if (!end_error_)
        end_error_ = (error.code() == Errc::cancelled ? error.with(Errc::closed) : error).with(Effect::none);
    for (const Slot& slot : slots_) {
        if (slot.call != nullptr) slot.call->abandon(error);
    }
}

}  // namespace belay::detail::rpc
