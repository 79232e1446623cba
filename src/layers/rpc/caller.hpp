#pragma once

#include <belay/rpc/client.hpp>

#include "connection/session.hpp"
#include "layers/rpc/protocol.hpp"

#include <vector>

namespace belay::detail::rpc {

class Call;

/// The state that all Clients of a connection share. It sends calls, and matches answers to them.
class Caller final : public RefCounted, Interceptor {
public:
    /// Returns the connection's Caller, making one if there is none.
    static Ref<Caller> of(Connection connection);

    /// The request is `buffer`, or else `bytes`. Throws if the call cannot be made.
    Operation<Message> call(std::string_view method, ConstBytes bytes, Buffer* buffer,
                            const ClientOptions& limits, const CallOptions& options);

    Session& session() const noexcept { return *Session::of(connection); }
    /// Whether new calls would fail, because the server or the connection is gone.
    bool ended() const noexcept { return end_error_ || !session().open(); }
    /// Any answer to `id` is ignored from now on.
    void release_id(CallId id) noexcept;

    Connection connection;

private:
    // An id has a sequence number above its slot's index, so that a late answer matches no call.
    static constexpr unsigned index_bits = 20;
    struct Slot {
        Call* call;
        CallId id;
    };

    explicit Caller(Connection connection) noexcept : connection(std::move(connection)) {}
    ~Caller() override { session().messages.receiver.interceptor = nullptr; }

    [[gnu::noinline]] RecycledVector<Token> lend_for(Call& call, CallFields& fields, Buffer* buffer,
                                                     std::span<const Attachment> attachments);
    [[gnu::noinline]] void check(std::string_view method, const CallOptions& options) const;
    CallId allocate_id(Call& call);
    Call* find(CallId id) const noexcept;

    bool intercept(ConstBytes contents, Tag tag) noexcept override;
    bool awaits_peer() const noexcept override { return free_slots_.size() < slots_.size(); }
    Task<> read_answers(Connection source);
    bool on_answer(Message&& answer);
    void end(const Error& error) noexcept;

    std::vector<Slot> slots_;
    std::vector<std::uint32_t> free_slots_;
    RecycledVector<std::byte> outgoing_;

    std::optional<Error> end_error_;
    Operation<void> reader_;
};

}  // namespace belay::detail::rpc
