#include "info/report.hpp"
#include "support/units.hpp"
#include "support/verbs_options.hpp"

#include <belay/version.hpp>

#include <sstream>

namespace belay::cli {
namespace {

void put_line(std::ostream& out, std::string_view line) { out << line << '\n'; }

/// Indents `label`, and wraps `text` beside it.
void put_beside(std::ostream& out, std::size_t indent, std::string_view label, const std::string& text) {
    constexpr std::size_t width = 100;
    std::string line = std::string(indent, ' ').append(label);
    const std::size_t margin = line.size();
    std::istringstream words(text);
    for (std::string word; words >> word; line.append(" ").append(word)) {
        if (line.size() == margin || line.size() + word.size() < width) continue;
        put_line(out, line);
        line.assign(margin, ' ');
    }
    put_line(out, line);
}

void put_problem(std::ostream& out, std::size_t indent, const Problem& problem) {
    put_beside(out, indent, "why:", problem.cause);
    put_beside(out, indent, "fix:", problem.remedy);
}

void put_transport(std::ostream& out, const TransportInfo& transport) {
    std::string line = fmt::format("  {:<6} {}", transport.name, transport.problem ? "unusable" : "usable");
    if (!transport.library_version.empty())
        line = fmt::format("{:<18} {} {}", line, transport.library, transport.library_version);
    put_line(out, line);
    if (transport.problem) put_problem(out, 9, *transport.problem);
}

void put_port(std::ostream& out, const verbs::PortInfo& port) {
    std::string line = fmt::format("    port {}: {}, {}, MTU {}", port.number, to_string(port.state),
                                   to_string(port.link_layer), port.active_mtu);
    if (port.gigabits_per_second > 0) line += fmt::format(", {:g} Gb/s", port.gigabits_per_second);
    if (port.lid != 0) line += fmt::format(", LID {}", port.lid);
    put_line(out, line);
    for (const verbs::GidInfo& gid : port.gids) {
        put_line(out, fmt::format("      GID {}: {} ({}{}{})", gid.index, gid.address, to_string(gid.type),
                                  gid.net_device.empty() ? "" : ", ", gid.net_device));
    }
}

void put_device(std::ostream& out, const verbs::DeviceInfo& device) {
    put_line(out, fmt::format("  {:<6} {}", device.name, device.problem.empty() ? "usable" : "unusable"));
    if (!device.problem.empty()) put_beside(out, 4, "why:", device.problem);
    if (device.ports.empty()) return;  // it could not be opened
    put_line(out, fmt::format("    GUID {}, firmware {}, atomics: {}, memory windows: {}, fence: {}",
                              format_guid(device.guid), device.firmware, to_string(device.atomics),
                              device.memory_windows ? "yes" : "no", to_string(device.fence)));
    put_line(out, fmt::format("    vendor {:#x}, part {:#x}, queue pairs: {}", device.vendor_id,
                              device.part_id, device.max_queue_pairs));
    put_line(
        out,
        fmt::format(
            "    queue depth: {}, completion queue depth: {}, scatter entries: {}, outstanding reads: {}",
            device.max_queue_depth, device.max_completion_queue_depth, device.max_scatter_entries,
            device.max_outstanding_reads));
    for (const verbs::PortInfo& port : device.ports) put_port(out, port);
}

void put_gpus(std::ostream& out, const Diagnosis& diagnosis) {
    put_line(out, diagnosis.gpus.empty() ? "\nGPUs: none" : "\nGPUs");
    if (diagnosis.gpu_problem) put_problem(out, 2, *diagnosis.gpu_problem);
    for (const auto& [device, paths] : diagnosis.gpus) {
        put_line(out, fmt::format("  cuda:{} {}, {}, at {}", device.index, device.name,
                                  format_size(device.memory), device.pci_address));
        for (const auto& [transport, path] : paths)
            put_line(out, fmt::format("    {:<6} {}", transport, path));
    }
}

void put_memory(std::ostream& out, const Diagnosis& diagnosis) {
    const auto or_unlimited = [](std::optional<std::size_t> limit) {
        return limit ? format_size(*limit) : "unlimited";
    };
    put_line(out, "\nLocked-memory limit: " + or_unlimited(diagnosis.locked_memory_limit));
    put_line(out, "Memory limit of the cgroup: " + or_unlimited(diagnosis.memory_limit));
    const HugePageInfo& huge = diagnosis.huge_pages;
    put_line(out, "Transparent huge pages for shared memory: " +
                      (huge.transparent.empty() ? "unsupported" : huge.transparent));
    put_line(out, huge.reserved == 0 ? "Reserved huge pages: none"
                                     : fmt::format("Reserved huge pages: {}, of which {} free",
                                                   format_size(huge.reserved), format_size(huge.free)));
}

void put_verbs_options(std::ostream& out) {
    std::string settings;
    for (const verbs::NamedOption& option : verbs_options_in_force()) {
        if (!option.is_default) settings += fmt::format(" {}={}", option.name, option.value);
    }
    put_beside(out, 0, "Verbs options:", settings.empty() ? "the defaults" : settings);
}

}  // namespace

std::string as_text(const Diagnosis& diagnosis) {
    std::ostringstream out;
    put_line(out, fmt::format("belay {}\n\nTransports", version()));
    for (const TransportInfo& transport : diagnosis.transports) put_transport(out, transport);

    put_line(out, diagnosis.devices.empty() ? "\nRDMA devices: none" : "\nRDMA devices");
    for (const verbs::DeviceInfo& device : diagnosis.devices) put_device(out, device);

    put_gpus(out, diagnosis);
    put_memory(out, diagnosis);
    put_verbs_options(out);
    for (const Problem& warning : diagnosis.warnings) {
        put_line(out, "\nWarning");
        put_problem(out, 2, warning);
    }
    std::string text = out.str();
    text.pop_back();
    return text;
}

}  // namespace belay::cli
