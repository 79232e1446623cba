#pragma once

#include <atomic>
#include <thread>

namespace belay::detail {

/// A lock for short sections that are seldom contended. It takes a tenth of the instructions of a mutex.
class SpinLock {
public:
    void lock() noexcept {
        if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
            contend();
    }
    void unlock() noexcept { held_.store(false, std::memory_order_release); }

private:
    // It ends up sleeping, as a yield would not let a holder of lower priority run.
    [[gnu::cold, gnu::noinline]] void contend() noexcept {
        constexpr int patience = 200;
        for (int tries = 0; held_.exchange(true, std::memory_order_acquire);
             tries += tries < patience ? 1 : 0) {
            tries < patience ? std::this_thread::yield()
                             : std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
    }

    std::atomic<bool> held_{false};
};

}  // namespace belay::detail
