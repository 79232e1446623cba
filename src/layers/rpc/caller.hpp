#pragma once

#include <belay/rpc/client.hpp>

#include "connection/session.hpp"
#include "layers/rpc/protocol.hpp"

#include <vector>

namespace belay::detail::rpc {

class Call;

/// What is behind every Client of a connection: it sends calls, and takes each answer to the one that awaits
/// it.
class Caller final : public RefCounted, Interceptor {
public:
    /// The connection's own, which is made if there is none.
    static Ref<Caller> of(Connection connection);

    /// The request is `buffer`, or else `bytes`. Throws if the call cannot be made.
    Operation<Message> call(std::string_view method, ConstBytes bytes, Buffer* buffer,
                            const belay::rpc::ClientOptions& limits, const belay::rpc::CallOptions& terms);

    // For Call.
    Session& session() const noexcept { return *Session::of(connection); }
    /// No answer to `id` is wanted any more.
    void forget(CallId id) noexcept;

    Connection connection;

private:
    // An id is a slot's index, and above that the call's number: so a late answer finds nobody.
    static constexpr unsigned index_bits = 20;
    struct Slot {
        Call* call;
        CallId id;
    };

    explicit Caller(Connection connection) noexcept : connection(std::move(connection)) {}
    ~Caller() override { session().receiver.interceptor = nullptr; }

    [[gnu::noinline]] RecycledVector<Token> lend_for(Call& call, Envelope& envelope, Buffer* buffer,
                                                     std::span<const belay::rpc::Attachment> attachments);
    [[gnu::noinline]] void check(std::string_view method, const belay::rpc::CallOptions& terms) const;
    CallId enroll(Call& call);
    Call* find(CallId id) const noexcept;

    bool intercept(ConstBytes contents, Tag tag) noexcept override;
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
