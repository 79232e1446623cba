// What the machine can do with no library in the way.
#include "probe.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <span>

namespace belay::bench {
namespace {

/// Enough to hide the cost of reading the clock.
std::size_t steps_per_lap(std::size_t size) { return std::clamp<std::size_t>((1 << 20) / size, 1, 32); }

template <class Step>
double seconds_per_step(std::size_t steps, Seconds duration, Step step) {
    const auto lap = [&] {
        for (std::size_t i = 0; i < steps; ++i) step();
    };
    return median_seconds(duration, lap) / static_cast<double>(steps);
}

// A line for each direction, as a ring has.
void cache_line(std::size_t size, Seconds duration) {
    if (size > sizeof(std::uint64_t)) throw std::invalid_argument("cache-line carries at most 8 bytes");
    struct Lines {
        alignas(128) std::atomic<std::uint64_t> ping;
        alignas(128) std::atomic<std::uint64_t> pong;
    };
    void* page = mmap(nullptr, sizeof(Lines), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    checked(page == MAP_FAILED ? -1 : 0, "mmap");
    Lines& lines = *new (page) Lines{};

    const Child peer([&] {
        for (std::uint64_t count = 1;; ++count) {
            while (lines.ping.load(std::memory_order_acquire) != count) {
            }
            lines.pong.store(count, std::memory_order_release);
        }
    });
    std::uint64_t count = 0;
    const auto round_trip = [&] {
        lines.ping.store(++count, std::memory_order_release);
        while (lines.pong.load(std::memory_order_acquire) != count) {
        }
    };
    report("latency", seconds_per_step(steps_per_lap(size), duration, round_trip) / 2);
}

void memory_copy(std::size_t size, Seconds duration) {
    const std::vector<char> source(size, 'x');
    std::vector<char> destination(size);
    const auto copy = [&] {
        std::memcpy(destination.data(), source.data(), size);
        asm volatile("" : : "r"(destination.data()) : "memory");  // or the compiler keeps only the last
    };
    report("bandwidth",
           static_cast<double>(size) / seconds_per_step(32 * steps_per_lap(size), duration, copy));
}

/// Both ends of a TCP connection on loopback, which last as long as the process.
std::array<int, 2> connected_sockets() {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    const int listener = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
    checked(bind(listener, generic, length), "bind");
    checked(listen(listener, 1), "listen");
    checked(getsockname(listener, generic, &length), "getsockname");
    const int client = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
    checked(connect(client, generic, length), "connect");
    const std::array ends{client, checked(accept(listener, nullptr, nullptr), "accept")};
    const int on = 1;
    for (const int end : ends) {
        checked(setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
        checked(setsockopt(end, IPPROTO_TCP, TCP_CONGESTION, "reno", 4), "setsockopt");  // which never paces
    }
    return ends;
}

/// Moves all of `bytes` with `call`, which is send() or recv(), and never sleeps.
template <class Call>
void spin(Call call, int socket, std::span<char> bytes) {
    while (!bytes.empty()) {
        const ssize_t moved = call(socket, bytes.data(), bytes.size(), MSG_DONTWAIT);
        if (moved == 0) throw std::runtime_error("the other process hung up");
        if (moved > 0 || errno != EAGAIN) bytes = bytes.subspan(checked(moved, "send or recv"));
    }
}

/// The time for `count` messages of `size` bytes to go one way, and an answer to come back.
double socket_exchange(std::size_t size, std::size_t count, std::size_t answer_size, Seconds duration) {
    const std::array<int, 2> ends = connected_sockets();
    std::vector<char> message(size, 'x');
    const auto exchange = [&](int socket, auto move_message, auto move_answer) {
        for (std::size_t i = 0; i < count; ++i) spin(move_message, socket, message);
        spin(move_answer, socket, std::span(message).first(answer_size));
    };
    const Child peer([&] {
        for (;;) exchange(ends[1], recv, send);
    });
    return median_seconds(duration, [&] { exchange(ends[0], send, recv); });
}

void socket_latency(std::size_t size, Seconds duration) {
    report("latency", socket_exchange(size, 1, size, duration) / 2);
}

void socket_stream(std::size_t size, Seconds duration) {
    constexpr std::size_t count = 64;
    report("bandwidth", static_cast<double>(count * size) / socket_exchange(size, count, 1, duration));
}

void run(std::span<char*> arguments) {
    const std::map<std::string_view, void (*)(std::size_t, Seconds)> probes{
        {"cache-line", cache_line},
        {"memcpy", memory_copy},
        {"socket-latency", socket_latency},
        {"socket-stream", socket_stream}};
    if (arguments.size() != 4 || !probes.contains(arguments[1]))
        throw std::invalid_argument(
            "give cache-line, memcpy, socket-latency or socket-stream; BYTES; SECONDS");
    probes.at(arguments[1])(positive<std::size_t>(arguments[2]), Seconds(positive<double>(arguments[3])));
}

}  // namespace
}  // namespace belay::bench

int main(int argc, char** argv) {
    return belay::bench::reporting_errors([&] { belay::bench::run({argv, argv + argc}); });
}
