#include "interop/ucx/engine/half_connected.hpp"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <charconv>
#include <filesystem>
#include <thread>

namespace belay::detail::ucx {

namespace {

constexpr int most_rounds = 200;
constexpr std::chrono::microseconds pause_between_rounds(500);

bool was_accepted_by(const SocketAddress& listener, int fd) noexcept {
    sockaddr_storage storage{};
    auto* const name = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    if (getsockname(fd, name, &size) != 0 || name->sa_family != listener.family()) return false;
    const SocketAddress local(name, size);
    int listens = 1;
    size = sizeof listens;
    return local.port() == listener.port() && (listener.is_wildcard() || local.ip() == listener.ip()) &&
           getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens == 0;
}

// Returns whether UCX has yet to read from the socket, or to close it.
bool settle(const Descriptor& socket) noexcept {
    tcp_info info{};
    socklen_t size = sizeof info;
    if (getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return false;
    // A kernel that counts no segments, as gVisor does, cannot tell a silent client from any other.
    if (info.tcpi_segs_in > 0 && info.tcpi_data_segs_in == 0) {
        shutdown(socket.get(), SHUT_RDWR);
        return true;
    }
    int unread = 0;
    return ioctl(socket.get(), FIONREAD, &unread) == 0 && unread > 0;
}

bool settle_all(const SocketAddress& listener) {
    bool unsettled = false;
    std::error_code error;
    for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; entry != end;
         entry.increment(error)) {
        const std::string name = entry->path().filename();
        int fd = -1;
        std::from_chars(name.data(), name.data() + name.size(), fd);
        if (!was_accepted_by(listener, fd)) continue;
        // UCX's thread may close its descriptor at any moment, and another thread take the number.
        const Descriptor own(fcntl(fd, F_DUPFD_CLOEXEC, 0));
        if (was_accepted_by(listener, own.get()) && settle(own)) unsettled = true;
    }
    return unsettled;
}

}  // namespace

void settle_half_connected_clients(const SocketAddress& listener) noexcept {
    for (int round = 0; round < most_rounds && settle_all(listener); ++round)
        std::this_thread::sleep_for(pause_between_rounds);
}

}  // namespace belay::detail::ucx
