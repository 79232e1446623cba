#pragma once

#include <belay/rpc/channel.hpp>
#include <belay/task_group.hpp>

#include "layers/kv/ledger.hpp"
#include "layers/kv/mover.hpp"

namespace belay::detail::kv {

/// A transfer, as the user made it.
struct NewTransfer {
    Ledger::Entry record;
    std::shared_ptr<void> hold;
    Blocks blocks;
    std::optional<Part> part;  ///< Of our blocks.
    std::string address;
    Order order;
    Duration timeout;
    std::vector<Ledger::Entry> follows;
};

/// The half of an engine that brings tickets to their owners. It belongs to the worker's thread.
class Claimant : Immovable {
public:
    Claimant(Worker& worker, std::shared_ptr<Ledger> ledger)
        : worker_(worker), ledger_(std::move(ledger)), declines_(worker) {}

    void start(NewTransfer transfer);
    void decline(const Ticket& ticket);
    /// Succeeds once every decline has been answered, or given up.
    Operation<void> flush() { return declines_.join(); }

private:
    belay::rpc::Channel channel_to(const std::string& address);

    Worker& worker_;
    std::shared_ptr<Ledger> ledger_;
    std::map<std::string, belay::rpc::Channel> channels_;
    std::size_t next_sweep_ = 0;
    TaskGroup declines_;
};

}  // namespace belay::detail::kv
