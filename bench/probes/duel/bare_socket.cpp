#include "bare_socket.hpp"

#include "bare_pages.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>

namespace belay::bench {

BareSocket::BareSocket(Arena& arena, std::size_t area, std::span<const Segment> segments)
    : leads_(arena.leads()) {
    std::byte* const memory = shared_memory(area);  // The kernel copies whole cache lines faster.
    for (const Segment& each : segments)
        parts_.push_back({memory + (leads_ ? each.local_offset : each.remote_offset), each.size});

    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    socket_ = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
    if (!leads_) {
        checked(bind(socket_, generic, length), "bind");
        checked(listen(socket_, 1), "listen");
        checked(getsockname(socket_, generic, &length), "getsockname");
    }
    address.sin_port = static_cast<in_port_t>(std::stoul(arena.exchange(std::to_string(address.sin_port))));
    if (leads_) {
        checked(connect(socket_, generic, length), "connect");
    } else {
        socket_ = checked(accept(socket_, nullptr, nullptr), "accept");
    }
    const int on = 1, most_unsent = 256 << 10;
    checked(setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
    checked(setsockopt(socket_, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &most_unsent, sizeof most_unsent),
            "setsockopt");
    checked(setsockopt(socket_, IPPROTO_TCP, TCP_CONGESTION, "reno", 4), "setsockopt");  // It never paces.
}

void BareSocket::write(std::size_t times) {
    std::byte answer{};
    // The short packet at the end of one call is filled by the next.
    const auto cork = [&](int corked) {
        if (leads_ && times > 1)
            checked(setsockopt(socket_, IPPROTO_TCP, TCP_CORK, &corked, sizeof corked), "setsockopt");
    };
    cork(1);
    for (std::size_t each = 0; each < times; ++each) move(parts_, leads_);
    cork(0);
    move({{{&answer, 1}}}, !leads_);
}

void BareSocket::move(std::span<const iovec> parts, bool sends) const {
    constexpr std::size_t within_sixteen_packets = std::size_t{16 * 62} << 10;
    for (std::size_t done = 0; !parts.empty();) {
        std::array<iovec, 64> batch{};
        msghdr message{};
        message.msg_iov = batch.data();
        message.msg_iovlen = std::min(parts.size(), batch.size());
        std::ranges::copy(parts.first(message.msg_iovlen), batch.begin());
        batch[0] = {static_cast<std::byte*>(batch[0].iov_base) + done, batch[0].iov_len - done};
        // The kernel pauses after sixteen packets of one call, so what is over goes first.
        if (sends && parts.size() == 1 && batch[0].iov_len > within_sixteen_packets)
            batch[0].iov_len -= within_sixteen_packets;
        const ssize_t moved =
            sends ? sendmsg(socket_, &message, MSG_DONTWAIT) : recvmsg(socket_, &message, MSG_DONTWAIT);
        if (moved == 0) throw std::runtime_error("the other process hung up");
        if (moved > 0 || errno != EAGAIN) done += checked(moved, "sendmsg or recvmsg");
        for (; !parts.empty() && done >= parts.front().iov_len; parts = parts.subspan(1))
            done -= parts.front().iov_len;
    }
}

}  // namespace belay::bench
