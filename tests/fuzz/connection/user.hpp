#pragma once

#include "connection/ledger.hpp"
#include "connection/script.hpp"
#include "layers/rpc/protocol.hpp"

#include <belay/connection.hpp>

#include <variant>

namespace belay::fuzz {

/// The program at this end. It uses the public API and the lanes of RPC, and tells the ledger what it allows.
class User {
public:
    /// The token of each lease is added to `tokens`.
    User(Connection connection, Ledger& ledger, std::vector<Token>& tokens)
        : connection_(std::move(connection)), ledger_(ledger), tokens_(tokens) {}

    /// Ignores what is not for the user to do.
    void perform(const Command& command);
    void take_results();

    bool waiting() const;
    /// Of what the library may have handed to operations, and so no longer limits.
    std::size_t most_bytes_untaken() const { return most_bytes_untaken_; }

private:
    using AnyOperation = std::variant<Operation<void>, Operation<Message>, Operation<RemoteRegion>,
                                      Operation<Buffer>, Operation<std::uint32_t>, Operation<std::uint64_t>>;
    struct Pending {
        AnyOperation operation;
        std::size_t largest_item = 0;
    };
    struct Lent {
        Lease lease;
        Buffer memory;  // keeps it from being freed, so that the ledger sees it after the fence
    };

    void keep(AnyOperation operation) { pending_.push_back({std::move(operation)}); }
    void await_item(AnyOperation operation, std::size_t largest = 256);
    Buffer lendable(std::span<const Range> pages, Access access);
    RemoteRegion region(std::uint8_t choice);

    void send(const Command& command);
    void send_as_rpc(std::size_t size, detail::rpc::Kind kind);
    void receive(const Command& command);
    void lend(const Command& command);
    void end_lease(const Command& command);
    void transfer(const Command& command);
    void atomic(const Command& command);
    void abandon(const Command& command);

    Connection connection_;
    Ledger& ledger_;
    std::vector<Token>& tokens_;
    std::vector<Lent> leases_;
    std::vector<RemoteRegion> regions_;
    std::vector<Pending> pending_;
    std::size_t most_bytes_untaken_ = 0;
};

}  // namespace belay::fuzz
