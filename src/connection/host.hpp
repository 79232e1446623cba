#pragma once

#include <belay/stats.hpp>

#include "connection/peer_memory.hpp"
#include "connection/slow_steps.hpp"
#include "memory/pool.hpp"
#include "runtime/loop.hpp"
#include "runtime/signal.hpp"

namespace belay::detail {

class OwnedLease;
class Session;
class Stager;

/// A loop, together with what its connections share.
class Host : public Loop {
public:
    explicit Host(Options options);

    /// Must not be called after the worker's destruction.
    Pool& pool() const noexcept { return *pool_; }
    PeerMemory& peer_memory() noexcept { return peer_memory_; }
    SlowSteps& slow_steps() noexcept { return slow_steps_; }

    // A session is listed until it has ended, a lease until it is fenced, and a stager while it is busy.
    void add(Session& session) noexcept;
    void remove(Session& session) noexcept;
    void add(OwnedLease& lease) noexcept;
    void remove(OwnedLease& lease) noexcept;
    void add(Stager& stager) noexcept;
    void remove(Stager& stager) noexcept;
    /// drain() also waits for whatever `abort` ends, such as a raw connection. close() runs it.
    void add(Job& abort) noexcept { other_closes_.push_back(abort); }
    void remove(Job& abort) noexcept;
    std::size_t session_count() const noexcept { return session_count_; }

    bool holds_memory() const noexcept { return !sessions_.empty() || !leases_.empty() || !stagers_.empty(); }

    /// Closes every connection, and those that are made meanwhile; succeeds when all is closed and fenced.
    Operation<void> drain();
    bool draining() const noexcept { return drained_.awaited(); }
    /// Ends the connections that drain() has not. Those whose rails are slow to quiesce stay listed.
    void abort_all() noexcept;
    /// Ends everything, and then the loop. Memory that a device or a peer may still touch is leaked.
    void close() noexcept;

    Stats stats();
    /// Adds one to the totals, for a session that has been removed.
    void count_late(std::uint64_t Counters::* counter) noexcept { ++(past_totals_.*counter); }

protected:
    ~Host() override;

private:
    std::vector<Ref<Session>> sessions();
    void check_drained() noexcept;

    Pool::Handle pool_;
    PeerMemory peer_memory_;
    SlowSteps slow_steps_{*this};
    List<Session> sessions_;
    std::size_t session_count_ = 0;
    List<OwnedLease> leases_;
    List<Stager> stagers_;
    List<Runnable> other_closes_;
    Counters past_totals_;
    Signal<void> drained_;
};

}  // namespace belay::detail
