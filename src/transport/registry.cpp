#include "transport/registry.hpp"

#include "base/interfaces.hpp"
#include "base/module.hpp"
#include "transport/shm/shm_transport.hpp"
#include "transport/tcp/tcp_transport.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

// The name may be the peer's, and must not choose a file.
bool is_module(std::string_view name) {
    return name != "shm" && name != "tcp" && std::ranges::count(transport_names, name) != 0;
}

}  // namespace

Transport& TransportRegistry::get(std::string_view name) {
    const auto known = transports_.find(name);
    return known != transports_.end() ? *known->second : add(name, make(name));
}

bool TransportRegistry::needs_loading(std::string_view name) const {
    return is_module(name) && !transports_.contains(name);
}

std::unique_ptr<Transport> TransportRegistry::make(std::string_view name) const {
    if (name == "shm") return make_shm_transport(loop_);
    if (name == "tcp") return make_tcp_transport(loop_);
    if (!is_module(name)) raise(Errc::unsupported, "there is no such transport here");
    return std::unique_ptr<Transport>(reinterpret_cast<ModuleEntry*>(load_module(name))(loop_));
}

Transport& TransportRegistry::add(std::string_view name, std::unique_ptr<Transport> transport) {
    return *transports_.emplace(name, std::move(transport)).first->second;
}

std::vector<std::string_view> TransportRegistry::automatic() const {
    if (!only_.empty()) return {only_};
    static const bool needs_libfabric = !fabric_only_provider().empty();
    if (needs_libfabric) return {"shm", "ofi", "verbs", "tcp"};
    return {"shm", "verbs", "tcp"};
}

bool TransportRegistry::open_to_strangers(std::string_view name) const {
    const std::vector<std::string_view> names = automatic();
    return std::ranges::find(names, name) != names.end();
}

std::vector<Registrar> TransportRegistry::registrars() const {
    std::vector<Registrar> all;
    for (const auto& [name, transport] : transports_) transport->collect_registrars(all);
    return all;
}

}  // namespace belay::detail
