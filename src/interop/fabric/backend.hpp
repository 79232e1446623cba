// What the library asks of the module. Each function does what the public one of the same name says.
#pragma once

#include <belay/fabric/service.hpp>
#include <belay/fabric/target.hpp>

#include "base/failure.hpp"
#include "interop/fabric/thread.hpp"
#include "runtime/timer.hpp"

namespace belay::fabric::detail {

using namespace belay::detail;
using namespace std::chrono_literals;

inline Error service_stopped() { return {Errc::closed, "the service has stopped"}; }

/// Which way bytes may go through a registration of our own memory.
enum class Use { source, source_or_destination };

class BELAY_API Backend : Immovable {
public:
    virtual ~Backend() = default;
    virtual Address local_address() const noexcept = 0;

    /// This thread drives the endpoint.
    const std::shared_ptr<ServiceThread> fabric_thread = std::make_shared<ServiceThread>();
};

class BELAY_API ServiceBackend : public Backend {
public:
    virtual std::size_t outstanding() const noexcept = 0;
    virtual void add_peer(ClientId client, const Address& address) = 0;
    virtual std::future<void> remove_peer(ClientId client) = 0;
    virtual void submit(std::shared_ptr<Job> job) = 0;
    /// Says that nobody waits for `job` any more.
    virtual void withdraw(std::shared_ptr<Job> job) noexcept = 0;
    virtual void register_storage(ConstBytes storage, Use use) = 0;
    /// Returns the owner of the registration.
    virtual std::shared_ptr<void> register_buffer(Buffer memory, ConstBytes bytes, Use use) = 0;
    virtual bool invalidate(ConstBytes memory, Duration limit) = 0;
    virtual CacheStats cache_stats() const = 0;
    virtual void stop(Duration grace) noexcept = 0;
};

class BELAY_API TargetBackend : public Backend {
public:
    virtual void add_peer(const Address& service) = 0;
    virtual Advertisement expose(Buffer memory, Access access) = 0;
    /// Returns false if the exposed memory could not be fenced. The backend must then be leaked.
    [[nodiscard]] virtual bool stop() noexcept = 0;
};

/// The module's entry point returns this.
struct Module {
    std::vector<Domain> (*domains)();
    std::shared_ptr<ServiceBackend> (*start_service)(Options options);
    std::unique_ptr<TargetBackend> (*start_target)(const EndpointOptions& options);
};

}  // namespace belay::fabric::detail
