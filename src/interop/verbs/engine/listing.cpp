#include "interop/verbs/engine/translation.hpp"
#include "transport/verbs_fence.hpp"

#include <endian.h>
#include <net/if.h>

#include <algorithm>
#include <bit>

namespace belay::detail::verbs {

namespace {

api::PortState state_of(const ibv_port_attr& port) noexcept {
    switch (port.state) {
        case IBV_PORT_INIT: return api::PortState::initializing;
        case IBV_PORT_ARMED: return api::PortState::armed;
        case IBV_PORT_ACTIVE:
        case IBV_PORT_ACTIVE_DEFER: return api::PortState::active;
        default: return api::PortState::down;
    }
}

api::GidInfo describe_gid(const ibv_gid_entry& entry) {
    api::GidInfo info{.index = entry.gid_index, .gid = std::bit_cast<api::Gid>(entry.gid)};
    if (entry.gid_type == IBV_GID_TYPE_ROCE_V1) info.type = api::GidType::roce_v1;
    if (entry.gid_type == IBV_GID_TYPE_ROCE_V2) info.type = api::GidType::roce_v2;
    info.address = gid_text(entry.gid);
    std::array<char, IF_NAMESIZE> name{};
    if (if_indextoname(entry.ndev_ifindex, name.data()) != nullptr) info.net_device = name.data();
    return info;
}

api::PortInfo describe_port(const Device& device, unsigned number, std::span<const ibv_gid_entry> gids) {
    const ibv_port_attr port = device.query_port(number);
    api::PortInfo info{.number = number,
                       .state = state_of(port),
                       .link_layer = port.link_layer == IBV_LINK_LAYER_ETHERNET ? api::LinkLayer::ethernet
                                                                                : api::LinkLayer::infiniband,
                       .active_mtu = bytes_in(port.active_mtu),
                       .max_mtu = bytes_in(port.max_mtu),
                       .max_message_size = port.max_msg_sz,
                       .gigabits_per_second = device.gigabits_per_second(number),
                       .lid = port.lid,
                       .partition_keys = device.partition_keys(number)};
    std::erase_if(info.partition_keys, [](std::uint16_t key) { return partition_of(key) == 0; });
    for (const ibv_gid_entry& gid : gids) {
        if (gid.port_num == number) info.gids.push_back(describe_gid(gid));
    }
    return info;
}

std::string problem_with(const std::vector<api::PortInfo>& ports) {
    const auto any = [&](api::PortState state) {
        return std::ranges::find(ports, state, &api::PortInfo::state) != ports.end();
    };
    if (any(api::PortState::active)) return {};
    if (any(api::PortState::initializing) || any(api::PortState::armed))
        return "no port is active; the fabric needs a subnet manager, such as opensm";
    return "every port is down; check the cable, and bring the network interface up";
}

void describe_device(const Device& device, api::DeviceInfo& info) {
    const ibv_device_attr& attributes = device.attributes();
    info.firmware = attributes.fw_ver;
    info.vendor_id = attributes.vendor_id;
    info.part_id = attributes.vendor_part_id;
    info.memory_windows = device.has_windows();
    info.fence = verbs_fence({}, info.memory_windows);
    if (device.has_atomics())
        info.atomics = attributes.atomic_cap == IBV_ATOMIC_GLOB ? api::Atomics::global : api::Atomics::device;
    info.max_queue_depth = static_cast<std::size_t>(attributes.max_qp_wr);
    info.max_completion_queue_depth = static_cast<std::size_t>(attributes.max_cqe);
    info.max_scatter_entries = device.max_scatter_entries();
    info.max_outstanding_reads = device.max_outstanding_reads();
    info.max_queue_pairs = static_cast<std::size_t>(attributes.max_qp);
    const std::vector<ibv_gid_entry> gids = device.gids();
    for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number)
        info.ports.push_back(describe_port(device, number, gids));
    info.problem = problem_with(info.ports);
}

}  // namespace

std::vector<api::DeviceInfo> list_devices() {
    std::vector<api::DeviceInfo> all;
    for (ibv_device* entry : DeviceList()) {
        api::DeviceInfo& info = all.emplace_back();
        info.name = ibv_get_device_name(entry);
        info.guid = be64toh(ibv_get_device_guid(entry));
        try {
            describe_device(*Device::open(entry), info);
        } catch (const Exception& exception) {
            info.problem = cause_of(exception.error());
        }
        if (entry->transport_type != IBV_TRANSPORT_IB)
            info.problem = "it is neither InfiniBand nor RoCE; try the ofi transport";
    }
    return all;
}

}  // namespace belay::detail::verbs
