#pragma once

#include "interop/fabric/engine/intake.hpp"
#include "interop/fabric/engine/ticket.hpp"
#include "interop/fabric/thread.hpp"

#include <list>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

namespace belay::fabric::detail {

/// A transfer that has succeeded, and is resolved once it has its checksum.
struct Unchecked {
    std::shared_ptr<Job> job;
    ConstBytes memory;
    Registrations::Hold registration;
};

/// The work of the fabric thread: gives clients their turns, posts pieces, and decides each transfer's end.
///
/// libfabric cannot cancel an RDMA operation, and only closing the whole endpoint stops one. So a ticket that
/// is posted leaves only by its completion, or by give_up().
class Mover : Pinned {
public:
    Mover(Endpoint& endpoint, Intake& intake, Registrations& registrations, Chute<Unchecked>& checksums,
          const Options& options) noexcept;

    /// Returns once the intake is closed, and the work is done or its time is up.
    void run();
    /// Posts nothing, and gives the reads that are posted a moment to end. False if any have not.
    bool drain_reads();
    /// Cancels what is left. Unless the endpoint is `fenced`, posted tickets stay, and this must be leaked.
    void give_up(bool fenced);

private:
    /// A client's transfers and its health.
    struct Lane {
        std::shared_ptr<Peer> peer;
        Tickets queued, ready, posted;
        std::size_t stranded = 0;  // among the posted
        bool listed = false;
        std::optional<std::promise<void>> removal;

        /// When a piece last finished, or the first of the current work was started or posted.
        TimePoint heard;
        /// Nothing is posted before this.
        TimePoint resting_until;
        Duration rest{};
        /// It timed out, and has finished nothing since.
        bool lost = false;

        std::size_t started() const noexcept { return ready.size() + posted.size(); }
        bool has_unposted() const noexcept { return !queued.empty() || !ready.empty(); }
    };
    /// The dropped and stranded pieces at one address, which several lanes may have.
    struct Abandoned {
        std::size_t pieces = 0;
        /// As Lane::heard, for the lanes that these hold up.
        TimePoint heard;
    };
    using Position = Tickets::iterator;

    void admit(Intake::Mail mail);
    void withdraw(Position ticket);
    void poll();
    void complete(const PieceResult& result);
    void expire();
    void serve();
    bool advance(Lane& lane);
    bool start(Lane& lane, Position ticket);
    bool post(Lane& lane, Position ticket);
    /// Unlists the lanes that have drained, and returns when the others next need attention.
    TimePoint tidy();

    TimePoint silence_limit(const Lane& lane) const noexcept;
    void fail_all(Lane& lane, const Error& error);
    void fail(Position ticket, const Error& error);
    void finish(Position ticket, const std::optional<Error>& error);
    void count_abandoned(const Lane& lane);
    void forget(Lane& lane);
    Lane& lane_of(const std::shared_ptr<Peer>& peer);

    Endpoint& endpoint_;
    Intake& intake_;
    Registrations& registrations_;
    Chute<Unchecked>& checksums_;
    const std::size_t max_in_flight_, max_per_client_, piece_size_;
    const Duration peer_timeout_;

    std::unordered_map<const Peer*, Lane> lanes_;
    std::unordered_map<fi_addr_t, Abandoned> abandoned_;  // only where there are any
    std::list<Lane*> busy_;  // the listed lanes, the one that was served longest ago first
    std::unordered_map<const Job*, Position> by_job_;
    std::unordered_map<const void*, Position> by_piece_;
    std::set<std::pair<TimePoint, const Job*>> deadlines_;
    std::size_t in_flight_ = 0;  // started and not stranded
    TimePoint now_;
    std::vector<PieceResult> results_;
};

}  // namespace belay::fabric::detail
