#include "layers/rpc/caller.hpp"

#include "base/failure.hpp"
#include "layers/rpc/call.hpp"

namespace belay::detail::rpc {

Ref<Caller> Caller::of(Connection connection) {
    Session& session = *Session::of(connection);
    session.host().check_thread();
    if (Interceptor* existing = session.receiver.interceptor) return Ref(static_cast<Caller*>(existing));
    Ref<Caller> caller(new Caller(std::move(connection)));
    session.receiver.interceptor = caller.get();
    if (session.open()) caller->reader_ = session.host().spawn(caller->read_answers(caller->connection));
    return caller;
}

[[gnu::flatten]] Operation<Message> Caller::call(std::string_view method, ConstBytes bytes, Buffer* buffer,
                                                 const belay::rpc::ClientOptions& limits,
                                                 const belay::rpc::CallOptions& terms) {
    const bool ordinary = !end_error_ && session().refusal() == nullptr && !free_slots_.empty() &&
                          !method.empty() && method.size() <= max_method_size && terms.lend.empty() &&
                          terms.timeout > Duration::zero();
    if (!ordinary) check(method, terms);
    auto call = make_ref<Call>(*this, limits.max_reply_size, session().host().deadline_after(terms.timeout));
    if (buffer != nullptr) bytes = buffer->bytes();
    Envelope envelope{bytes, method, {}, terms.timeout, bytes.size() > limits.inline_limit};
    const RecycledVector<Token> tokens = envelope.body_is_lent || !terms.lend.empty()
                                             ? lend_for(*call, envelope, buffer, terms.lend)
                                             : RecycledVector<Token>();
    envelope.tokens = std::as_bytes(std::span(tokens));

    const ConstBytes message = seal(envelope, outgoing_);
    call->send(enroll(*call), message);
    if (!call->ready()) call->mark_pending();
    if (terms.timeout != Duration::max()) call->cancel_after(terms.timeout);
    return Operation<Message>(std::move(call));
}

RecycledVector<Token> Caller::lend_for(Call& call, Envelope& envelope, Buffer* buffer,
                                       std::span<const belay::rpc::Attachment> attachments) {
    RecycledVector<Token> tokens;
    for (const belay::rpc::Attachment& attachment : attachments) {
        const Range whole{0, attachment.memory.size()};
        tokens.push_back(call.lend(attachment.memory, attachment.pages.value_or(std::span(&whole, 1)),
                                   attachment.options));
    }
    if (envelope.body_is_lent) {
        const ConstBytes body = std::exchange(envelope.body, {});
        const Range whole{0, body.size()};
        tokens.push_back(
            call.lend(buffer != nullptr ? std::move(*buffer) : session().host().pool().copy(body),
                      {&whole, 1}, {.access = Access::read}));
    }
    return tokens;
}

void Caller::check(std::string_view method, const belay::rpc::CallOptions& terms) const {
    if (end_error_) end_error_->raise();
    if (const Error* error = session().refusal()) error->raise();
    if (method.empty() || method.size() > max_method_size) {
        failure(Errc::invalid_argument, "a method's name has 1 to {} bytes, not {}", max_method_size,
                method.size())
            .raise();
    }
    if (terms.lend.size() > max_attachments) {
        failure(Errc::too_large, "a call can lend {} attachments, not {}; one may have any number of pages",
                max_attachments, terms.lend.size())
            .raise();
    }
    if (terms.timeout <= Duration::zero()) session().error(Errc::timed_out).raise();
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

CallId Caller::enroll(Call& call) {
    if (free_slots_.empty()) {
        slots_.emplace_back();
        free_slots_.reserve(slots_.capacity());  // so that forget() cannot fail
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

void Caller::forget(CallId id) noexcept {
    if (find(id) == nullptr) return;
    const auto index = static_cast<std::uint32_t>(id % (CallId{1} << index_bits));
    slots_[index].call = nullptr;
    free_slots_.push_back(index);
}

[[gnu::flatten]] bool Caller::intercept(ConstBytes contents, Tag tag) noexcept {
    Call* call = kind_of(tag.value) == Kind::reply ? find(id_of(tag.value)) : nullptr;
    // The last reference would take the connection with it.
    return call != nullptr && references() > 1 && call->take_small_reply(contents);
}

// The last call to end may take this object with it, so the loop has a handle of its own.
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

    const std::optional<Error> told = decode_failure(answer.bytes());
    if (!told || (kind != Kind::failure && kind != Kind::goodbye)) return false;
    const Error error =
        session().error(static_cast<Errc>(told->code().value()), cause_of(*told)).with(told->effect());
    if (kind == Kind::goodbye) {
        end(error);
    } else if (call != nullptr) {
        call->on_answer(error);
    }
    return true;
}

void Caller::end(const Error& error) noexcept {
    // What an abort cancelled is `closed` to later calls, as it is to later operations.
    if (!end_error_)
        end_error_ = (error.code() == Errc::cancelled ? error.with(Errc::closed) : error).with(Effect::none);
    for (const Slot& slot : slots_) {
        if (slot.call != nullptr) slot.call->abandon(error);
    }
}

}  // namespace belay::detail::rpc
