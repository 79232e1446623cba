// What the library asks of the module. Each function does as the public one of the same name says.
#pragma once

#include <belay/fabric/service.hpp>
#include <belay/fabric/target.hpp>

#include "base/fork.hpp"
#include "interop/fabric/common.hpp"

#include <memory>
#include <vector>

namespace belay::fabric::detail {

/// Which way bytes may go through a registration of our own memory.
enum class Use { source, source_or_destination };

class BELAY_API Backend : Pinned {
public:
    virtual ~Backend() = default;

    virtual Address local_address() const noexcept = 0;
    virtual std::size_t outstanding() const noexcept = 0;
    virtual void add_peer(ClientId client, const Address& address) = 0;
    virtual std::future<void> remove_peer(ClientId client) = 0;
    virtual void submit(std::shared_ptr<Job> job) = 0;
    virtual void register_storage(ConstBytes storage, Use use) = 0;
    virtual bool invalidate(ConstBytes memory, Duration limit) = 0;
    virtual CacheStats cache_stats() const = 0;
    virtual void stop(Duration grace) noexcept = 0;

    /// Nobody waits for `job` any more.
    virtual void withdraw(std::shared_ptr<Job> job) noexcept = 0;
    virtual bool on_fabric_thread() const noexcept = 0;

    const belay::detail::ForkGuard fork_guard;
};

class BELAY_API TargetBackend : Pinned {
public:
    virtual ~TargetBackend() = default;

    virtual Address local_address() const noexcept = 0;
    virtual void add_peer(const Address& service) = 0;
    virtual Advertisement expose(Buffer memory, Access access) = 0;

    const belay::detail::ForkGuard fork_guard;
};

/// The module's entry point returns this.
struct Module {
    std::vector<Domain> (*domains)();
    std::shared_ptr<Backend> (*start_service)(Options options);
    std::unique_ptr<TargetBackend> (*start_target)(const EndpointOptions& options);
};

}  // namespace belay::fabric::detail
