#pragma once

#include <belay/duration.hpp>
#include <belay/operation.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace belay {
class Worker;
}  // namespace belay

namespace belay::detail::kv {
struct Record;
struct Shared;
}  // namespace belay::detail::kv

namespace belay::kv {

/// How a grant or a transfer ended.
enum class Outcome {
    completed,  ///< A grant's claims are all in. A transfer moved every byte while its grant was live.
    revoked,    ///< The grant was revoked, or had ended before the transfer came.
    expired,    ///< The grant's lifetime passed.
    cancelled,  ///< The transfer was cancelled. A grant for writing had a claim declined.
    timed_out,  ///< The transfer's timeout passed.
    peer_lost,  ///< The transfer's peer could not be reached, or went away.
    failed,     ///< Anything else, such as a layout that does not match.
};

/// The enumerator's name.
BELAY_API std::string_view to_string(Outcome outcome) noexcept;

/// A grant or a transfer. It has an outcome only once its blocks are safe to reuse. Any thread may use it.
/// Dropping it stops nothing: Engine::poll still reports it.
///
/// A call on an empty handle, or in a forked child, throws `invalid_argument`.
class BELAY_API Job {
public:
    /// An empty handle. Copies of any other are the same job.
    Job() noexcept = default;
    /// False for an empty handle.
    explicit operator bool() const noexcept { return record_ != nullptr; }
    /// Whether both are the same job, or both are empty.
    bool operator==(const Job& other) const noexcept { return record_ == other.record_; }

    /// Counts an engine's jobs from 1, as a key for a map.
    std::uint64_t number() const;
    /// Whether it is a Grant.
    bool is_grant() const;
    /// A grant's own, or the one that a transfer was given.
    const std::string& ticket() const;

    /// Returns nothing until the blocks are safe to reuse.
    std::optional<Outcome> outcome() const { return wait(Duration::zero()); }
    /// The cause of any outcome but `completed`. Until there is one, its code is false.
    Error error() const;
    /// Blocks until there is an outcome, or else returns nothing after `timeout`.
    std::optional<Outcome> wait(Duration timeout = Duration::max()) const;
    /// Gives the outcome to a coroutine of `worker`, on whose thread it must be called.
    /// Cancelling: stops only the wait.
    Operation<Outcome> finished(Worker& worker) const;

protected:
    friend struct detail::Internals;
    Job(std::shared_ptr<detail::kv::Shared> engine, std::shared_ptr<detail::kv::Record> record) noexcept
        : engine_(std::move(engine)), record_(std::move(record)) {}

    detail::kv::Shared& engine() const;
    const std::shared_ptr<detail::kv::Record>& record() const;

private:
    std::shared_ptr<detail::kv::Shared> engine_;
    std::shared_ptr<detail::kv::Record> record_;
};

/// Lets whoever has its ticket reach some blocks of a pool.
class BELAY_API Grant : public Job {
public:
    using Job::Job;

    /// Has it expire `lifetime` from now, sooner or later than before. Returns false if it has ended.
    bool renew(Duration lifetime) const;
    /// Ends it, with the transfers that are under way, unless it has ended. The outcome follows.
    void revoke() const;
};

/// A read or a write of the blocks that a ticket names.
class BELAY_API Transfer : public Job {
public:
    using Job::Job;

    /// Ends it, unless it has ended. Any part of it may have moved. The outcome follows.
    void cancel() const;
};

}  // namespace belay::kv
