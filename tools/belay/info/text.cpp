#include "info/report.hpp"
#include "support/console.hpp"
#include "support/units.hpp"

#include <belay/version.hpp>

#include <sstream>

namespace belay::cli {
namespace {

/// Indents `label`, and wraps `text` beside it.
void print_beside(std::size_t indent, std::string_view label, const std::string& text) {
    constexpr std::size_t width = 100;
    std::string line = std::string(indent, ' ').append(label);
    const std::size_t margin = line.size();
    std::istringstream words(text);
    for (std::string word; words >> word; line.append(" ").append(word)) {
        if (line.size() == margin || line.size() + word.size() < width) continue;
        print_line(line);
        line.assign(margin, ' ');
    }
    print_line(line);
}

void print_problem(std::size_t indent, const Problem& problem) {
    print_beside(indent, "why:", problem.cause);
    print_beside(indent, "fix:", problem.remedy);
}

void print_transport(const TransportInfo& transport) {
    std::string line = fmt::format("  {:<6} {}", transport.name, transport.problem ? "unusable" : "usable");
    if (!transport.library_version.empty())
        line = fmt::format("{:<18} {} {}", line, transport.library, transport.library_version);
    print_line(line);
    if (transport.problem) print_problem(9, *transport.problem);
}

void print_port(const verbs::PortInfo& port) {
    std::string line = fmt::format("    port {}: {}, {}, MTU {}", port.number, to_string(port.state),
                                   to_string(port.link_layer), port.active_mtu);
    if (port.gigabits_per_second > 0) line += fmt::format(", {:g} Gb/s", port.gigabits_per_second);
    if (port.lid != 0) line += fmt::format(", LID {}", port.lid);
    print_line(line);
    for (const verbs::GidInfo& gid : port.gids) {
        print_line(fmt::format("      GID {}: {} ({}{}{})", gid.index, gid.address, to_string(gid.type),
                               gid.net_device.empty() ? "" : ", ", gid.net_device));
    }
}

void print_device(const verbs::DeviceInfo& device) {
    print_line(fmt::format("  {:<6} {}", device.name, device.problem.empty() ? "usable" : "unusable"));
    if (!device.problem.empty()) print_beside(4, "why:", device.problem);
    if (device.ports.empty()) return;  // it could not be opened
    print_line(fmt::format("    GUID {}, firmware {}, atomics: {}, memory windows: {}",
                           format_guid(device.guid), device.firmware, to_string(device.atomics),
                           device.memory_windows ? "yes" : "no"));
    for (const verbs::PortInfo& port : device.ports) print_port(port);
}

}  // namespace

void print_as_text(const Diagnosis& diagnosis) {
    print_line(fmt::format("belay {}\n\nTransports", version()));
    for (const TransportInfo& transport : diagnosis.transports) print_transport(transport);

    print_line(diagnosis.devices.empty() ? "\nRDMA devices: none" : "\nRDMA devices");
    for (const verbs::DeviceInfo& device : diagnosis.devices) print_device(device);

    const auto& limit = diagnosis.locked_memory_limit;
    print_line(fmt::format("\nLocked-memory limit: {}", limit ? format_size(*limit) : "unlimited"));
    for (const Problem& warning : diagnosis.warnings) {
        print_line("\nWarning");
        print_problem(2, warning);
    }
}

}  // namespace belay::cli
