#pragma once

#include "interop/fabric/common.hpp"

#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace belay::fabric::detail {

/// A named thread that takes none of the program's signals. The user's code runs on some, and may stop or
/// destroy their owner from there, so it can be joined and destroyed from anywhere.
class BELAY_API Thread : Pinned {
public:
    ~Thread();

    /// `body` must keep alive what it uses. Errors: out_of_memory.
    void start(const char* name, std::function<void()> body);
    bool is_current() const noexcept;
    /// Does nothing on the thread itself.
    void join() noexcept;

private:
    std::mutex mutex_;
    std::thread thread_;
};

/// Hands items to one thread, which takes all that are waiting at once.
template <class Item>
class Chute : Pinned {
public:
    /// False, leaving `item` alone, once the chute is closed.
    bool push(Item& item) {
        {
            const std::lock_guard lock(mutex_);
            if (closed_) return false;
            items_.push_back(std::move(item));
        }
        changed_.notify_one();
        return true;
    }

    /// Waits for items. Returns none once the chute is closed and empty.
    std::vector<Item> take() {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [this] { return closed_ || !items_.empty(); });
        return std::exchange(items_, {});
    }

    void close() noexcept {
        const std::lock_guard lock(mutex_);
        closed_ = true;
        changed_.notify_one();
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<Item> items_;
    bool closed_ = false;
};

}  // namespace belay::fabric::detail
