#include "interop/verbs/raw_queue_pair.hpp"

namespace belay::verbs {

namespace {

// `names` are in the order of the enumerators.
std::string_view name_of(auto value, std::initializer_list<std::string_view> names) noexcept {
    const auto index = static_cast<std::size_t>(value);
    return index < names.size() ? names.begin()[index] : "unknown";
}

}  // namespace

std::string_view to_string(GidType type) noexcept {
    return name_of(type, {"InfiniBand", "RoCE v1", "RoCE v2"});
}
std::string_view to_string(LinkLayer layer) noexcept { return name_of(layer, {"InfiniBand", "Ethernet"}); }
std::string_view to_string(PortState state) noexcept {
    return name_of(state, {"down", "initializing", "armed", "active"});
}
std::string_view to_string(Atomics atomics) noexcept {
    return name_of(atomics, {"none", "device", "global"});
}

std::vector<DeviceInfo> devices() { return detail::verbs::verbs_module().list_devices(); }

}  // namespace belay::verbs
