#pragma once

#include <belay/stats.hpp>

#include "connection/peer_memory.hpp"
#include "memory/pool.hpp"
#include "runtime/loop.hpp"
#include "runtime/signal.hpp"

namespace belay::detail {

class Loan;
class Session;

/// A loop, with what its connections share.
class Host : public Loop {
public:
    explicit Host(Options options);

    /// Not after the worker's destruction, when every connection has ended.
    Pool& pool() const noexcept { return *pool_; }
    PeerMemory& peer_memory() noexcept { return peer_memory_; }

    // A session is here until it has ended, and a loan until it is fenced.
    void add(Session& session) noexcept;
    void remove(Session& session) noexcept;
    void add(Loan& loan) noexcept;
    void remove(Loan& loan) noexcept;
    /// drain() also waits for whatever `abort` ends, such as a raw connection. close() runs it.
    void add(Job& abort) noexcept { other_closes_.push_back(abort); }
    void remove(Job& abort) noexcept;
    std::size_t session_count() const noexcept { return session_count_; }

    /// Closes every connection, and those that are made meanwhile; succeeds when all is closed and fenced.
    Operation<void> drain();
    bool draining() const noexcept { return drained_.awaited(); }
    /// Ends what drain() has not, and then the loop.
    void close() noexcept;

    Stats stats();
    /// Adds one for a session that has been removed.
    void count_late(std::uint64_t Counters::* counter) noexcept { ++(past_totals_.*counter); }

protected:
    ~Host() override;

private:
    void check_drained() noexcept;

    Pool::Handle pool_;
    PeerMemory peer_memory_;
    List<Session> sessions_;
    std::size_t session_count_ = 0;
    List<Loan> loans_;
    List<Runnable> other_closes_;
    Counters past_totals_;
    Signal<void> drained_;
};

}  // namespace belay::detail
