#include "transport/registry.hpp"

#include "base/interfaces.hpp"
#include "base/module.hpp"
#include "transport/shm/shm_transport.hpp"
#include "transport/tcp/tcp_transport.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

std::unique_ptr<Transport> make_transport(std::string_view name, Loop& loop) {
    if (name == "shm") return make_shm_transport(loop);
    if (name == "tcp") return make_tcp_transport(loop);
    // The name may be the peer's, and must not choose a file.
    if (std::ranges::find(transport_names, name) == transport_names.end())
        raise(Errc::unsupported, "there is no such transport here");
    return std::unique_ptr<Transport>(reinterpret_cast<ModuleEntry*>(load_module(name))(loop));
}

}  // namespace

Transport& TransportRegistry::get(std::string_view name) {
    auto known = transports_.find(name);
    if (known == transports_.end()) known = transports_.emplace(name, make_transport(name, loop_)).first;
    return *known->second;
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

std::vector<std::function<void(Region&)>> TransportRegistry::registrars() const {
    std::vector<std::function<void(Region&)>> all;
    for (const auto& [name, transport] : transports_) transport->collect_registrars(all);
    return all;
}

}  // namespace belay::detail
