#include "handshake/address.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"
#include "transport/registry.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

namespace belay::detail {

namespace {

constexpr std::string_view known_transports = "shm, tcp, verbs, ucx or ofi";

bool is_transport(std::string_view name) {
    return std::ranges::find(transport_names, name) != transport_names.end();
}

}  // namespace

std::string Address::transport_from_environment() {
    const char* setting = std::getenv("BELAY_TRANSPORT");
    const std::string_view name = setting != nullptr ? setting : "";
    if (name.empty() || name == "auto") return {};
    if (!is_transport(name)) {
        raise(Errc::invalid_argument, "BELAY_TRANSPORT is \"{}\", but must be auto, {}", name,
              known_transports);
    }
    return std::string(name);
}

Address Address::parse(std::string_view text) {
    const auto require = [text](bool holds, std::string_view problem) {
        if (holds) return;
        raise(Errc::invalid_argument, "the address \"{}\" {}; write [SCHEME://]HOST:PORT", printable(text),
              problem);
    };
    Address address;
    std::string_view rest = text;
    if (const std::size_t end = rest.find("://"); end != std::string_view::npos) {
        address.transport = rest.substr(0, end);
        address.has_scheme = true;
        require(is_transport(address.transport), fmt::format("has a scheme other than {}", known_transports));
        rest.remove_prefix(end + 3);
    } else {
        address.transport = transport_from_environment();
    }

    const std::size_t colon = rest.rfind(':');
    require(colon != std::string_view::npos && !rest.ends_with(']'), "has no port");
    const std::string_view port = rest.substr(colon + 1);
    const auto [end, status] = std::from_chars(port.data(), port.data() + port.size(), address.port);
    require(status == std::errc() && end == port.data() + port.size(), "has no port from 0 to 65535");

    std::string_view host = rest.substr(0, colon);
    if (host.starts_with('[') && host.ends_with(']')) {
        host = host.substr(1, host.size() - 2);
    } else {
        require(host.find(':') == std::string_view::npos, "needs brackets round an IPv6 host");
    }
    require(!host.empty(), "has no host (0.0.0.0 listens on every interface)");
    require(std::ranges::none_of(
                host, [](char c) { return (c >= 0 && c <= ' ') || c == '/' || c == '[' || c == ']'; }),
            "has a malformed host");
    address.host = host;
    return address;
}

}  // namespace belay::detail
