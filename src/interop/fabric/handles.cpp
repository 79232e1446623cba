// Service and Target check their arguments, and leave the rest to the module.
#include "base/module.hpp"
#include "interop/fabric/backend.hpp"
#include "memory/storage.hpp"

namespace belay::fabric {

namespace {

const detail::Module& fabric_module() {
    static const detail::Module* const module =
        reinterpret_cast<const detail::Module* (*)()>(belay::detail::load_module("fabric"))();
    return *module;
}

Options with_valid_limits(Options options) {
    const auto require = [](bool holds, const char* rule) {
        if (!holds) detail::raise(Errc::invalid_argument, rule);
    };
    require(options.max_in_flight > 0, "Options::max_in_flight must be at least 1");
    require(options.max_in_flight_per_client <= options.max_in_flight,
            "Options::max_in_flight_per_client must not exceed max_in_flight");
    require(options.max_outstanding_per_client > 0, "Options::max_outstanding_per_client must be at least 1");
    require(options.piece_size > 0, "Options::piece_size must be at least 1");
    require(options.peer_timeout > Duration::zero(), "Options::peer_timeout must be positive");
    if (options.max_in_flight_per_client == 0) {
        options.max_in_flight_per_client = std::max<std::size_t>(options.max_in_flight / 4, 1);
    }
    return options;
}

auto& in_this_process(const auto& backend) {
    if (!backend->fabric_thread->exists())
        detail::raise(Errc::invalid_argument, "a forked child must start a Service or Target of its own");
    return *backend;
}

}  // namespace

std::vector<Domain> domains() { return fabric_module().domains(); }

Service::Service(Options options) {
    options = with_valid_limits(std::move(options));
    backend_ = fabric_module().start_service(std::move(options));
}

// In a forked child, the missing fabric thread's reference keeps the parent's endpoint untouched.
Service::~Service() { stop(); }

Address Service::local_address() const noexcept { return backend_->local_address(); }

std::size_t Service::outstanding() const noexcept { return backend_->outstanding(); }

void Service::add_peer(ClientId client, const Address& address) {
    in_this_process(backend_).add_peer(client, address);
}

std::future<void> Service::remove_peer(ClientId client) {
    return in_this_process(backend_).remove_peer(client);
}

void Service::submit(std::shared_ptr<detail::Job> job) { in_this_process(backend_).submit(std::move(job)); }

Buffer Service::register_buffer(Buffer memory) {
    if (memory.size() == 0) detail::raise(Errc::invalid_argument, "the storage to register is empty");
    const bool writable = detail::region_of(memory).writable();
    return memory.with_owner(in_this_process(backend_).register_buffer(
        memory, detail::host_bytes(memory),
        writable ? detail::Use::source_or_destination : detail::Use::source));
}

void Service::register_storage(std::span<std::byte> storage) {
    in_this_process(backend_).register_storage(storage, detail::Use::source_or_destination);
}

void Service::register_read_only_storage(std::span<const std::byte> storage) {
    in_this_process(backend_).register_storage(storage, detail::Use::source);
}

bool Service::invalidate(std::span<const std::byte> memory, Duration limit) {
    return !backend_->fabric_thread->exists() || backend_->invalidate(memory, limit);
}

CacheStats Service::cache_stats() const { return in_this_process(backend_).cache_stats(); }

void Service::stop(Duration grace) noexcept {
    // This is a copy, because a callback that runs meanwhile may destroy this Service.
    const std::shared_ptr<detail::ServiceBackend> backend = backend_;
    if (backend->fabric_thread->exists()) backend->stop(grace);
}

Target::Target(const EndpointOptions& options) : backend_(fabric_module().start_target(options)) {}

Target::~Target() {
    // Closing the endpoint in a forked child would shut the parent's sockets down.
    if (!backend_->fabric_thread->exists() || !backend_->stop()) static_cast<void>(backend_.release());
}

Address Target::local_address() const noexcept { return backend_->local_address(); }

void Target::add_peer(const Address& service) { in_this_process(backend_).add_peer(service); }

Advertisement Target::expose(Buffer memory, Access access) {
    if (memory.size() == 0) detail::raise(Errc::invalid_argument, "the memory to expose is empty");
    if (access == Access::all) detail::raise(Errc::unsupported, "a Target offers no atomics");
    return in_this_process(backend_).expose(std::move(memory), access);
}

}  // namespace belay::fabric
