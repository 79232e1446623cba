#include "base/fork.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>
#include <vector>

namespace belay::detail {

std::uint32_t fork_depth = 0;

namespace {

struct Entry {
    bool open = false;
    Bytes shared;
};

struct Registry {
    std::mutex mutex;
    std::vector<Entry> by_descriptor;
    std::uint64_t forks_made = 0;
};

Registry& registry();

void prepare_to_fork() {
    registry().mutex.lock();
    ++registry().forks_made;
}

void leave_parent() {
    ++fork_depth;
    int fd = 0;
    for (Entry& entry : registry().by_descriptor) {
        if (!entry.shared.empty()) {
            static_cast<void>(mmap(entry.shared.data(), entry.shared.size(), PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, fd, 0));
        }
        if (entry.open) close(fd);
        entry = {};
        ++fd;
    }
    registry().mutex.unlock();
}

// It is never destroyed, as a worker may be a static object too.
Registry& registry() {
    static Registry* const instance = [] {
        pthread_atfork(prepare_to_fork, [] { registry().mutex.unlock(); }, leave_parent);
        return new Registry;
    }();
    return *instance;
}

[[maybe_unused]] const Registry& forks_counted_from_the_start = registry();

}  // namespace

std::uint64_t forks_made() noexcept {
    const std::lock_guard lock(registry().mutex);
    return registry().forks_made;
}

void close_in_children(int fd, Bytes shared) {
    const std::lock_guard lock(registry().mutex);
    std::vector<Entry>& entries = registry().by_descriptor;
    const auto index = static_cast<std::size_t>(fd);
    if (index >= entries.size()) entries.resize(index + 1);
    entries[index] = {true, shared};
}

void close_tracked(int fd) noexcept {
    {
        const std::lock_guard lock(registry().mutex);
        registry().by_descriptor[static_cast<std::size_t>(fd)] = {};
    }
    close(fd);  // The last close of a large memfd is slow, so it is outside the lock.
}

}  // namespace belay::detail
