#pragma once

#include <belay/rpc/client.hpp>

#include "connection/session.hpp"
#include "rpc/protocol.hpp"

#include <vector>

namespace belay::detail::rpc {

class Call;

/// What is behind every copy of a Client: it sends calls, and takes each answer to the one that awaits it.
class Caller final : public RefCounted {
public:
    Caller(Connection connection, belay::rpc::ClientOptions options);

    /// The request is `buffer`, or else `bytes`. Throws if the call cannot be made.
    Operation<Message> call(std::string_view method, ConstBytes bytes, Buffer* buffer,
                            const belay::rpc::CallOptions& options);

    // For Call.
    Session& session() const noexcept { return *Session::of(connection); }
    /// No answer to `id` is wanted any more.
    void forget(CallId id) noexcept;

    Connection connection;
    const belay::rpc::ClientOptions options;

private:
    // An id is a slot's index, and above that how often the slot has been used: so a late answer finds
    // nobody.
    static constexpr unsigned index_bits = 20;
    struct Slot {
        Call* call;
        CallId id;
    };

    void check(std::string_view method, const belay::rpc::CallOptions& options) const;
    CallId enroll(Call& call);
    Call* find(CallId id) const noexcept;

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
