#include "interop/ucx/engine/socket_quarantine.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <chrono>
#include <deque>
#include <mutex>
#include <utility>

namespace belay::detail::ucx {

namespace {

// An event is stale only until UCX's thread has run, and the socket's worker has been polled.
constexpr std::chrono::seconds quarantine_time(1);
constexpr std::size_t most_numbers_taken = 64;

struct Quarantine {
    struct Number {
        int fd;
        std::chrono::steady_clock::time_point since;
    };

    /// Closes the socket and keeps its number, or returns false.
    bool admit(int fd) {
        const std::lock_guard lock(mutex);
        if (users == 0 || dup3(placeholder, fd, O_CLOEXEC) < 0) return false;
        const auto now = std::chrono::steady_clock::now();
        numbers.push_back({fd, now});
        while (numbers.size() > most_numbers_taken || now - numbers.front().since > quarantine_time)
            release_oldest();
        return true;
    }
    void release_oldest() noexcept {
        close(numbers.front().fd);
        numbers.pop_front();
    }

    std::mutex mutex;
    std::size_t users = 0;
    int placeholder = -1;
    std::deque<Number> numbers;
};

// It is never destroyed, as UCX's thread may close a socket while the process exits.
Quarantine& quarantine() {
    static auto* const instance = new Quarantine;
    return *instance;
}

}  // namespace

SocketQuarantine::SocketQuarantine() {
    const std::lock_guard lock(quarantine().mutex);
    if (quarantine().users++ == 0) quarantine().placeholder = eventfd(0, EFD_CLOEXEC);
}

SocketQuarantine::~SocketQuarantine() {
    if (fork_guard_.inherited()) return;
    const std::lock_guard lock(quarantine().mutex);
    if (--quarantine().users != 0) return;
    while (!quarantine().numbers.empty()) quarantine().release_oldest();
    close(quarantine().placeholder);
}

extern "C" BELAY_API void ucs_close_fd(int* descriptor) {
    const int fd = std::exchange(*descriptor, -1);
    if (fd >= 0 && !quarantine().admit(fd)) close(fd);
}

}  // namespace belay::detail::ucx
