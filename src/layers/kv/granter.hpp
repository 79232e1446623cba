#pragma once

#include <belay/rpc/server.hpp>
#include <belay/worker.hpp>

#include "layers/kv/ledger.hpp"
#include "layers/kv/mover.hpp"
#include "layers/kv/recollection.hpp"

namespace belay::detail::kv {

/// A grant, as the user made it.
struct NewGrant {
    Ledger::Entry record;
    Blocks blocks;
    Access access;
    Duration lifetime;
    std::size_t claims;
};

/// The owner's half of an engine. It belongs to the worker's thread.
class Granter : Immovable {
public:
    Granter(Worker& worker, Listener listener, std::shared_ptr<Ledger> ledger, const EngineOptions& options);

    void add(NewGrant terms);
    void renew(const Record& record, Duration lifetime, std::uint64_t renewals);
    /// Answers the transfers that are waiting or under way, and closes the connections.
    Operation<void> shutdown();

private:
    struct Live : NewGrant {
        std::size_t transfers = 0;  ///< Under way.
        bool declined = false;
        /// The targets of the writes that have begun and not finished, and of those that have used a claim.
        std::set<std::size_t> unfinished{}, claimed{};
        std::uint64_t renewals = 0;
        Operation<void> keeper{};
    };
    class EarlyTransfer;
    class Moving;

    Task<belay::rpc::Reply> serve(belay::rpc::Request request);
    Task<belay::rpc::Reply> decline(belay::rpc::Request request);
    Task<> keep(Ledger::Entry record, Duration lifetime, std::uint64_t renewals);

    std::shared_ptr<Live> find(const GrantId& id) const;
    /// Returns `grant_revoked` or `grant_expired` if the grant takes no more transfers, and otherwise zero.
    std::uint32_t end_of(const Live& grant) const;
    static void count_success(Live& grant, const Order& order, std::size_t regions);
    void count_declines(Live& grant, std::size_t declines);
    void complete_if_claimed(const Live& grant);
    void remember(const GrantId& id, Recollection::Note note);

    Worker& worker_;
    std::shared_ptr<Ledger> ledger_;
    std::size_t max_waiting_;
    std::map<GrantId, std::shared_ptr<Live>> grants_;
    Recollection past_;
    std::multimap<GrantId, Promise<void>> early_;
    belay::rpc::Server server_;  // It goes first, as its handlers use the rest.
};

}  // namespace belay::detail::kv
