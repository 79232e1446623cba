#pragma once

#include <belay/worker_ref.hpp>

#include "base/descriptor.hpp"

#include <memory>
#include <mutex>
#include <vector>

namespace belay::detail {

/// The only way into a loop from other threads. It outlives the loop for as long as they hold it.
class Mailbox {
public:
    using Letters = std::vector<std::unique_ptr<Letter>>;

    Mailbox();

    bool post(std::unique_ptr<Letter> letter);
    bool is_open();

    // For the loop's thread.

    /// Readable while there are letters.
    int fd() const noexcept { return bell_.get(); }
    void ring() const noexcept;
    bool has_letters() noexcept;
    Letters collect();
    /// Refuses letters from now on, and returns the last ones.
    Letters close();

private:
    std::mutex mutex_;
    Letters letters_;
    Descriptor bell_;
    ForkGuard fork_guard_;
};

}  // namespace belay::detail
