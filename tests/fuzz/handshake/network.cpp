#include "handshake/network.hpp"

#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>

namespace belay::fuzz {

namespace {

sockaddr_in loopback(std::uint16_t port) {
    return {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
}

template <class Address>
Descriptor listening_at(const Address& address, int family, int type, std::size_t size = sizeof(Address)) {
    Descriptor socket(::socket(family, type | SOCK_NONBLOCK, 0));
    check(
        bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), static_cast<socklen_t>(size)) == 0 &&
            listen(socket.get(), 16) == 0,
        "the fuzzer can listen");
    return socket;
}

Descriptor abrupt(Descriptor socket) {
    const linger reset{.l_onoff = 1, .l_linger = 0};
    const int yes = 1;
    setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    return socket;
}

bool enter_new_network() {
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
    ifreq device{};
    std::strcpy(device.ifr_name, "lo");
    device.ifr_flags = IFF_UP;
    return ioctl(Descriptor(socket(AF_INET, SOCK_DGRAM, 0)).get(), SIOCSIFFLAGS, &device) == 0;
}

}  // namespace

bool leave_the_hosts_network() {
    // Some systems give a namespace but no rights in it, and there is no way back: a child tries first.
    const pid_t child = fork();
    if (child == 0) _exit(enter_new_network() ? 0 : 1);
    int status = 1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0 && enter_new_network();
}

Descriptor listen_on_loopback() { return listening_at(loopback(0), AF_INET, SOCK_STREAM); }

std::uint16_t port_of(const Descriptor& socket) {
    sockaddr_in address{};
    socklen_t size = sizeof address;
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin_port);
}

Descriptor connect_on_loopback(std::uint16_t port) {
    Descriptor socket = abrupt(Descriptor(::socket(AF_INET, SOCK_STREAM, 0)));
    const sockaddr_in address = loopback(port);
    // libFuzzer's alarm may interrupt the wait, but not the connecting.
    check(connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
              errno == EINTR,
          "the listener can be reached");
    return socket;
}

Descriptor accept_waiting(const Descriptor& listener) {
    return abrupt(Descriptor(accept(listener.get(), nullptr, nullptr)));
}

Descriptor listen_for_shm_server() {
    const std::string name = "belay-" + std::string(32, '0');
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    name.copy(&address.sun_path[1], name.size());
    return listening_at(address, AF_UNIX, SOCK_SEQPACKET, offsetof(sockaddr_un, sun_path) + 1 + name.size());
}

void send_some(const Descriptor& socket, View bytes) {
    send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool receive_some(const Descriptor& socket, Blob& bytes) {
    std::array<std::byte, 8192> chunk;
    const ssize_t size = recv(socket.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (size > 0) append(bytes, View(chunk).first(static_cast<std::size_t>(size)));
    return size > 0 || (size < 0 && errno == EAGAIN);
}

}  // namespace belay::fuzz
