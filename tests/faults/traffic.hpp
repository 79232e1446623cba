#pragma once

#include "faults/peer.hpp"

#include <random>
#include <stop_token>
#include <vector>

namespace belay::test {

/// One end of a busy connection, which checks every byte that it sees. Both ends exchange messages. In each
/// of several lanes the owner lends memory and revokes it, while the initiator writes and reads until it is
/// refused. Memory that the library has given back holds the canary until its next use.
class Traffic {
public:
    enum class Role { owner, initiator };
    static constexpr std::size_t lanes = 4;

    Traffic(Worker& worker, Connection connection, Role role, std::uint64_t seed);

    /// How many leases have been written to.
    std::size_t progress() const { return progress_; }
    std::size_t lanes_running() const { return lanes_.size(); }
    bool over() const { return lanes_.size() + messages_.size() == 0; }
    Duration slowest_revoke() const { return slowest_revoke_; }

    /// For the owner: revokes what is lent, after which the lanes of both ends finish.
    void recall();

    /// How many buffers are still under abandoned work.
    std::size_t buffers_busy() const;
    /// These two are for when it is over.
    Check canaries_intact() const;
    const std::vector<Error>& failures() const { return failures_; }

private:
    struct Ticket;

    Task<> note_failure(Task<> task);
    Task<> exchange_messages();
    Task<> lend_in_turn(std::uint64_t lane);
    Task<> lend_once(std::uint64_t lane, Buffer whole);
    Task<> borrow_in_turn(std::uint64_t lane);
    Task<> use_until_revoked(std::uint64_t lane, RemoteRegion region, std::uint64_t contents);

    Worker& worker_;
    Connection connection_;
    std::mt19937_64 random_;
    std::vector<Buffer> guarded_;
    std::stop_source recalled_;
    std::size_t progress_ = 0;
    Duration slowest_revoke_{};
    std::vector<Error> failures_;
    TaskGroup messages_, lanes_;
};

}  // namespace belay::test
