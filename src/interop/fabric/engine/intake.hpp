#pragma once

#include "interop/fabric/engine/ticket.hpp"

#include <atomic>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

namespace belay::fabric::detail {

/// Where other threads leave work for the fabric thread. It decides there and then what is accepted.
class Intake : Pinned {
public:
    /// What has come since the last collect(), to be handled in this order.
    struct Mail {
        Tickets submitted;
        std::vector<std::shared_ptr<Job>> withdrawn;
        std::vector<Removal> removals;
        /// Once this is set, there are no more submissions.
        std::optional<TimePoint> stop_by;
    };

    Intake(Endpoint& endpoint, const Options& options) noexcept
        : endpoint_(endpoint), max_outstanding_(options.max_outstanding_per_client) {}

    void add_peer(ClientId client, const Address& address);
    std::future<void> remove_peer(ClientId client);
    /// Returns why not, if the job is not accepted.
    std::optional<Error> submit(const std::shared_ptr<Job>& job);
    void withdraw(std::shared_ptr<Job> job);
    /// Accepts no more, and has the fabric thread give up on the rest at `deadline`, or at an earlier one.
    void close(TimePoint deadline) noexcept;
    std::size_t outstanding() const noexcept { return outstanding_; }

    // For the fabric thread.

    Mail collect();
    /// The last collect(): nothing is left here afterwards.
    Mail collect_last();
    /// False if there is news. Otherwise the next will wake the endpoint.
    bool may_sleep() noexcept;
    /// A transfer is no longer queued or posted.
    void discharge() noexcept { --outstanding_; }

private:
    std::optional<Error> objection(const Order& order, const Peer* peer) const;
    void announce(std::unique_lock<std::mutex>& lock) noexcept;

    Endpoint& endpoint_;
    const std::size_t max_outstanding_;
    std::atomic<std::size_t> outstanding_{0};

    std::mutex mutex_;
    std::unordered_map<ClientId, std::shared_ptr<Peer>> peers_;
    Mail mail_;
    std::optional<TimePoint> stop_by_;
    bool news_ = false;
    bool asleep_ = false;
    bool collected_last_ = false;
};

}  // namespace belay::fabric::detail
