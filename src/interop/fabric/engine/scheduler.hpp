#pragma once

#include "interop/fabric/engine/registration_cache.hpp"

#include <set>
#include <unordered_map>

namespace belay::fabric::detail {

struct Client;

/// A transfer, from its acceptance until the fabric is done with it. It is spliced from list to list, so its
/// address never changes.
struct TransferState {
    enum class Phase {
        queued,     ///< Its turn has not come.
        ready,      ///< It has its memory, and its next piece is to be posted.
        posted,     ///< The provider has a piece of it.
        withdrawn,  ///< It is posted, and nobody waits for it.
        expired,    ///< It is posted, and has already been resolved without its context.
    };

    Client& client;
    std::shared_ptr<Job> job;
    TimePoint deadline;
    Phase phase = Phase::queued;
    Effect effect = Effect::none;
    ConstBytes memory{};
    std::size_t moved = 0;
    RegistrationCache::Hold registration{};
    /// Each piece lands here first, if the device cannot pin `memory` for writing.
    std::vector<std::byte> stand_in{};
    RegistrationCache::Hold stand_in_registration{};
    ofi::WorkRequest piece{};
    /// Every piece has been written, and what remains is to read the last byte back.
    bool reads_back = false;
};

/// The result of one add_peer(). The members after `removed` belong to the fabric thread.
struct Client {
    const ClientId id;
    Peer& peer;
    std::atomic<std::size_t> backlog{0};  ///< max_outstanding_per_client bounds this; see Job::accept.
    std::promise<void> removed{};

    std::list<TransferState> queued{}, ready{}, posted{};
    std::size_t expired = 0;  ///< This many of the posted transfers have expired.
    bool busy = false, removing = false;
    bool lost = false;          ///< It timed out, and has finished nothing since.
    TimePoint last_progress{};  ///< A piece last finished then, or the current work began.
    TimePoint retry_at{};       ///< Nothing is posted before this.
    Duration backoff{};

    std::size_t started() const noexcept { return ready.size() + posted.size(); }
    bool has_unposted() const noexcept { return !queued.empty() || !ready.empty(); }
};

/// Gives clients their turns, posts pieces, and decides how each transfer ends. It runs on the fabric thread.
///
/// libfabric cannot cancel an RDMA operation, and only closing the whole endpoint stops one. So a posted
/// transfer leaves only by its completion, or by cancel_all().
class TransferScheduler : Immovable {
public:
    TransferScheduler(Endpoint& endpoint, RegistrationCache& cache, ServiceThread& checksum_thread,
                      const Options& options) noexcept
        : endpoint_(endpoint), cache_(cache), checksum_thread_(checksum_thread), options_(options) {}

    void admit(const std::shared_ptr<Client>& client, const std::shared_ptr<Job>& job, TimePoint deadline);
    void withdraw(const Job& job);
    /// Forgets `client` once its transfers have drained.
    void remove(Client& client);

    /// Handles completions, and returns the time at which it began.
    TimePoint poll();
    /// Expires and posts transfers, and returns when it is next due.
    TimePoint schedule();
    bool idle() const noexcept { return busy_.empty(); }

    /// Posts nothing, and gives the posted reads a moment to end. Returns false if any have not.
    bool drain_reads();
    /// Unless the endpoint is `fenced`, posted transfers keep their memory, and the scheduler must be leaked.
    void cancel_all(bool fenced);

    /// The submitter counts a transfer here, and the scheduler subtracts it when the fabric is done with it.
    std::atomic<std::size_t> outstanding{0};

private:
    using Position = std::list<TransferState>::iterator;

    void complete(const WorkCompletion& completion);
    void expire();
    bool take_turn(Client& client);
    bool start(Position transfer);
    bool needs_reading_back(const TransferState& transfer) const;
    void register_memory(TransferState& transfer);
    void prepare_piece(TransferState& transfer);
    bool post(Position transfer);

    TimePoint silence_limit(const Client& client) const noexcept;
    void fail_all(Client& client, const Error& error);
    void fail(Position transfer, const Error& error);
    void finish(Position transfer, const std::optional<Error>& error);

    Endpoint& endpoint_;
    RegistrationCache& cache_;
    ServiceThread& checksum_thread_;
    const Options& options_;

    std::list<std::shared_ptr<Client>> busy_;  // The client that was served longest ago is first.
    std::unordered_map<const Job*, Position> by_job_;
    std::unordered_map<const void*, Position> by_piece_;
    std::set<std::pair<TimePoint, const Job*>> deadlines_;
    std::size_t in_flight_ = 0;  // These have started, and not expired.
    TimePoint now_;
};

}  // namespace belay::fabric::detail
