#pragma once

#include "layers/rpc/caller.hpp"

namespace belay::detail::rpc {

/// One call at the client. It awaits the answer, reads the reply if that was lent, and fences its own leases.
class Call final : public Outcome<Message> {
public:
    Call(Caller& caller, std::size_t max_reply_size, TimePoint deadline) noexcept
        : Outcome(&caller.session().host()),
          caller_(&caller),
          max_reply_size_(max_reply_size),
          deadline_(deadline) {}

    /// Lends the memory until the call ends, or throws.
    Token lend(const Attachment& attachment);
    /// Returns a copy to lend, which counts against Options::max_queued_bytes until the call ends.
    Buffer copy(ConstBytes request);
    void send(CallId id, ConstBytes message);

    /// Succeeds with `reply`, or returns false if the call has more to do than that.
    bool take_small_reply(ConstBytes reply) noexcept;
    void on_answer(Message&& reply);
    void on_answer(const Error& error);
    void on_lent_reply(const Token& token);
    /// `message` is well formed.
    void on_lending_reply(Message&& message);
    enum class Notify { nobody, server };
    /// Fails the call now. Its lent memory is busy until it is fenced.
    void abandon(const Error& error, Notify notify = Notify::nobody) noexcept;

    /// If this is set, the regions that the reply lends are put there, and otherwise they are released.
    std::vector<RemoteRegion>* regions = nullptr;

private:
    struct Uncount {
        void operator()(MessageSender* sender) const noexcept { sender->bytes_copied -= size; }
        std::size_t size;
    };

    [[gnu::flatten]] void destroy() noexcept override { delete this; }
    void on_cancel(Errc why) noexcept override;
    void on_detach() noexcept override;
    bool uses_connection() const noexcept override { return true; }

    [[gnu::noinline]] void enqueue(ConstBytes message);
    bool withdraw() noexcept;
    Task<Result<Message>> open_reply(Message message);
    Task<> fetch(Task<Result<Message>> reading);

    Task<> fence(Result<Message> answer);
    void spawn(Task<> rest);
    void release_all() noexcept;

    Ref<Caller> caller_;  // It is empty once the call has ended.
    CallId id_ = 0;
    std::size_t max_reply_size_;
    TimePoint deadline_;
    std::unique_ptr<MessageSender, Uncount> counted_by_;
    RecycledVector<Lease> leases_;
    Operation<void> sending_;
    Operation<void> task_;
};

}  // namespace belay::detail::rpc
