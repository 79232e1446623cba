#include "interop/verbs/raw_queue_pair.hpp"

namespace belay::verbs {

std::string_view to_string(GidType type) noexcept {
    switch (type) {
        case GidType::infiniband: return "InfiniBand";
        case GidType::roce_v1: return "RoCE v1";
        case GidType::roce_v2: return "RoCE v2";
    }
    return "unknown";
}

std::string_view to_string(LinkLayer layer) noexcept {
    return layer == LinkLayer::ethernet ? "Ethernet" : "InfiniBand";
}

std::string_view to_string(PortState state) noexcept {
    switch (state) {
        case PortState::down: return "down";
        case PortState::initializing: return "initializing";
        case PortState::armed: return "armed";
        case PortState::active: return "active";
    }
    return "unknown";
}

std::string_view to_string(Atomics atomics) noexcept {
    switch (atomics) {
        case Atomics::none: return "none";
        case Atomics::device: return "device";
        case Atomics::global: return "global";
    }
    return "unknown";
}

std::vector<DeviceInfo> devices() { return detail::verbs::verbs_module().list_devices(); }

}  // namespace belay::verbs
