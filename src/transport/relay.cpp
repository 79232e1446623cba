#include "transport/relay.hpp"

#include "base/socket.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>

#include <array>
#include <optional>

namespace belay::detail {

namespace {

using Octets = std::span<const std::uint8_t>;

// A hello follows its SYN within this many ticks of the clock, which are milliseconds.
constexpr std::uint32_t longest_handshake = 60'000;

// Returns the options of the TCP header in an IP packet.
Octets tcp_options(Octets packet) noexcept {
    constexpr std::size_t ipv6_header = 40;
    constexpr std::size_t tcp_header = 20;
    if (packet.empty()) return {};
    const std::size_t ip_header = packet[0] >> 4 == 4 ? std::size_t{4} * (packet[0] & 15U) : ipv6_header;
    return packet.subspan(std::min(packet.size(), ip_header + tcp_header));
}

std::optional<std::uint32_t> timestamp_in(Octets options) noexcept {
    constexpr std::uint8_t padding = 1;
    constexpr std::uint8_t timestamp = 8;
    constexpr std::size_t timestamp_size = 10;
    while (options.size() >= timestamp_size) {
        if (options[0] == timestamp)
            return ntohl(load_unaligned<std::uint32_t>(std::as_bytes(options.subspan(2)).data()));
        const std::size_t size = options[0] == padding ? 1 : options[1];
        if (size == 0 || size > options.size()) break;
        options = options.subspan(size);
    }
    return std::nullopt;
}

}  // namespace

TcpFingerprint fingerprint_of(const Descriptor& client) noexcept {
    TcpFingerprint fingerprint{0, SocketAddress::local_of(client).port()};
    socklen_t size = sizeof fingerprint.clock;
    getsockopt(client.get(), IPPROTO_TCP, TCP_TIMESTAMP, &fingerprint.clock, &size);
    return fingerprint;
}

void remember_clients(const Descriptor& listener) noexcept {
    set_socket_option(listener, IPPROTO_TCP, TCP_SAVE_SYN, 1);
}

bool is_relayed(const Descriptor& accepted, TcpFingerprint client) noexcept {
    std::array<std::uint8_t, 256> syn{};
    socklen_t size = syn.size();
    if (getsockopt(accepted.get(), IPPROTO_TCP, TCP_SAVED_SYN, syn.data(), &size) != 0) size = 0;
    if (SocketAddress::peer_of(accepted).port() == client.port) return false;
    const std::optional<std::uint32_t> clock = timestamp_in(tcp_options(Octets(syn).first(size)));
    // The lowest bit of the client's reading is a flag, so that reading may be one tick early.
    return !clock || client.clock + 1 - *clock > longest_handshake;
}

}  // namespace belay::detail
