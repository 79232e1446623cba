#pragma once

#include "layers/rpc/caller.hpp"

namespace belay::detail::rpc {

/// One call, as its caller sees it: it awaits an answer, then fetches the reply if that was lent, and fences
/// what it lent itself.
class Call final : public Outcome<Message> {
public:
    Call(Caller& caller, std::size_t max_reply_size, TimePoint deadline) noexcept
        : Outcome(&caller.session().host()),
          caller_(&caller),
          max_reply_size_(max_reply_size),
          deadline_(deadline) {}

    /// Until the call ends. Throws if the memory cannot be lent so.
    Token lend(Buffer memory, std::span<const Range> pages, LeaseOptions options);
    void send(CallId id, ConstBytes message);

    /// False if that would take more than to succeed with it.
    bool take_small_reply(ConstBytes reply) noexcept;
    void on_answer(Message&& reply);
    void on_answer(const Error& error);
    void on_lent_reply(const Token& token);
    enum class Server { knows, to_be_told };
    /// Fails now. What it lent is busy until it is fenced.
    void abandon(const Error& error, Server server = Server::knows) noexcept;

private:
    [[gnu::flatten]] void destroy() noexcept override { delete this; }
    void on_cancel(Errc why) noexcept override;
    void on_detach() noexcept override;
    bool uses_connection() const noexcept override { return true; }

    [[gnu::noinline]] void enqueue(ConstBytes message);
    bool withdraw() noexcept;
    Task<> fetch(Token token);

    Task<> fence(Result<Message> answer);
    void conclude(Task<> rest);
    void let_go() noexcept;

    Ref<Caller> caller_;  // until the call ends
    CallId id_ = 0;
    std::size_t max_reply_size_;
    TimePoint deadline_;
    RecycledVector<Lease> leases_;
    Operation<void> sending_;
    Operation<void> concluding_;
};

}  // namespace belay::detail::rpc
