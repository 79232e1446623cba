#pragma once

#include <belay/kv/engine.hpp>
#include <belay/promise.hpp>

#include "layers/kv/ticket.hpp"

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <stop_token>

namespace belay::detail::kv {

using namespace belay::kv;

using End = belay::kv::Outcome;  // The name Outcome is taken in this namespace.

/// A job's outcome, with its cause.
struct Verdict {
    End outcome;
    Error error{};
};

/// A grant or a transfer. It is *decided* when it ends, and *reported* once nothing can touch its blocks.
struct Record {
    using Clock = std::chrono::steady_clock;
    enum class Kind { grant, read, write };

    Kind kind;
    std::string ticket;
    GrantId id;
    std::size_t bytes = 0;
    bool last = true;
    std::stop_source decided{};  ///< Stops the work of the job.

    // The Ledger's lock guards the rest.
    std::uint64_t number = 0;
    Clock::time_point started_at = Clock::now(), decided_at{};
    std::optional<Verdict> verdict{};
    bool reported = false, seen = false;
    std::uint64_t renewals = 0;
    std::vector<Promise<void>> waiters{};
};

/// The books of an engine, which the user's threads and the worker's share.
class Ledger : public std::enable_shared_from_this<Ledger> {
public:
    using Entry = std::shared_ptr<Record>;

    explicit Ledger(std::size_t max_jobs) noexcept : max_jobs_(max_jobs) {}

    /// Enters a job, and returns its *hold*, the release of which reports it. Made an owner of all the
    /// Buffers that the job uses, the hold outlasts every operation and lease on them. That is rule K1.
    /// Errors: closed; queue_full; invalid_argument for the id of a live grant.
    std::shared_ptr<void> open(const Entry& record);
    /// The transfers that a last one with `ticket` must follow: those that may fail without the user knowing.
    std::vector<Entry> unsettled_parts(const std::string& ticket);

    /// Only the first verdict counts.
    void decide(Record& record, Verdict verdict);
    /// As decide(), unless the grant has been renewed again since it had `renewals`.
    void expire(Record& record, std::uint64_t renewals);
    /// Returns the new count of renewals, or nothing if the grant has ended.
    std::optional<std::uint64_t> renew(Record& record);
    std::optional<Verdict> verdict_of(const Record& record);

    /// Returns the verdict once it is reported, and so counts as the user's seeing it.
    std::optional<Verdict> wait(Record& record, Duration timeout);
    Operation<void> when_reported(Record& record, Worker& worker);
    std::vector<Entry> poll(Duration timeout);

    template <class Change>
    void count(Change change) {
        const std::lock_guard lock(mutex_);
        change(stats_);
    }
    belay::kv::Stats stats();

    /// Throws `closed` after close().
    void check_open();
    /// Decides every job, and takes no more.
    void close();

private:
    void report(const Entry& record) noexcept;
    void add_to_stats(const Record& record) noexcept;
    void mark_seen(Record& record) noexcept;
    void forget_part(const Record& record) noexcept;
    void trim_unpolled() noexcept;

    const std::size_t max_jobs_;
    std::mutex mutex_;
    std::condition_variable reported_;
    std::map<std::uint64_t, Entry> live_;
    std::set<GrantId> live_grants_;
    std::multimap<std::string, Entry> parts_;
    std::vector<Entry> unpolled_;
    std::size_t next_trim_ = 0;
    std::size_t unseen_ = 0;
    std::uint64_t last_number_ = 0;
    bool closed_ = false;
    belay::kv::Stats stats_;
};

}  // namespace belay::detail::kv
