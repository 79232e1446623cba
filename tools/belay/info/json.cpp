#include "info/report.hpp"
#include "support/console.hpp"
#include "support/verbs_options.hpp"

#include <belay/version.hpp>

#include <nlohmann/json.hpp>

namespace belay::cli {
namespace {

using nlohmann::ordered_json;

ordered_json text_or_null(const std::string& text) {
    return text.empty() ? ordered_json() : ordered_json(text);
}

template <class Item>
ordered_json list_of(const std::vector<Item>& items, ordered_json (*convert)(const Item&)) {
    ordered_json list = ordered_json::array();
    for (const Item& item : items) list.push_back(convert(item));
    return list;
}

ordered_json problem_json(const Problem& problem) {
    return {{"cause", problem.cause}, {"remedy", problem.remedy}};
}

ordered_json transport_json(const TransportInfo& transport) {
    return {{"name", transport.name},
            {"usable", !transport.problem},
            {"library", text_or_null(transport.library)},
            {"library_version", text_or_null(transport.library_version)},
            {"problem", transport.problem ? problem_json(*transport.problem) : ordered_json()}};
}

ordered_json gid_json(const verbs::GidInfo& gid) {
    return {{"index", gid.index},
            {"type", to_string(gid.type)},
            {"address", gid.address},
            {"net_device", text_or_null(gid.net_device)}};
}

ordered_json port_json(const verbs::PortInfo& port) {
    return {{"number", port.number},
            {"state", to_string(port.state)},
            {"link_layer", to_string(port.link_layer)},
            {"active_mtu", port.active_mtu},
            {"max_mtu", port.max_mtu},
            {"gigabits_per_second", port.gigabits_per_second},
            {"lid", port.lid},
            {"gids", list_of(port.gids, gid_json)}};
}

ordered_json device_json(const verbs::DeviceInfo& device) {
    return {{"name", device.name},
            {"usable", device.problem.empty()},
            {"problem", text_or_null(device.problem)},
            {"guid", format_guid(device.guid)},
            {"firmware", text_or_null(device.firmware)},
            {"atomics", to_string(device.atomics)},
            {"memory_windows", device.memory_windows},
            {"fence", to_string(device.fence)},
            {"ports", list_of(device.ports, port_json)}};
}

ordered_json gpu_json(const GpuInfo& gpu) {
    ordered_json paths = ordered_json::object();
    for (const auto& [transport, path] : gpu.paths) paths[transport] = path;
    return {{"index", gpu.device.index},
            {"name", gpu.device.name},
            {"pci_address", gpu.device.pci_address},
            {"memory", gpu.device.memory},
            {"paths", paths}};
}

ordered_json size_or_null(std::optional<std::size_t> size) {
    return size ? ordered_json(*size) : ordered_json();
}

ordered_json huge_pages_json(const HugePageInfo& pages) {
    return {
        {"transparent", text_or_null(pages.transparent)}, {"reserved", pages.reserved}, {"free", pages.free}};
}

ordered_json option_json(const verbs::NamedOption& option) {
    return {{"name", option.name},
            {"variable", option.variable},
            {"takes", option.takes},
            {"value", option.value},
            {"is_default", option.is_default}};
}

}  // namespace

void print_as_json(const Diagnosis& diagnosis) {
    const ordered_json document{
        {"version", version()},
        {"transports", list_of(diagnosis.transports, transport_json)},
        {"devices", list_of(diagnosis.devices, device_json)},
        {"gpus", list_of(diagnosis.gpus, gpu_json)},
        {"gpu_problem", diagnosis.gpu_problem ? problem_json(*diagnosis.gpu_problem) : ordered_json()},
        {"locked_memory_limit", size_or_null(diagnosis.locked_memory_limit)},
        {"memory_limit", size_or_null(diagnosis.memory_limit)},
        {"huge_pages", huge_pages_json(diagnosis.huge_pages)},
        {"verbs_options", list_of(verbs_options_in_force(), option_json)},
        {"warnings", list_of(diagnosis.warnings, problem_json)}};
    // A cause may quote a path, which need not be UTF-8.
    print_line(document.dump(2, ' ', false, ordered_json::error_handler_t::replace));
}

}  // namespace belay::cli
