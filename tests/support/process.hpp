#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

namespace belay::test {

/// A forked child, which is killed with its scope or its parent.
class Process {
public:
    /// The child exits with 0 if `body` returns, and with 1 as soon as one of its expectations fails.
    explicit Process(const std::function<void()>& body);
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    /// Both return once the signal has taken effect.
    void kill();
    void stop();
    void resume();

    bool stopped() const;
    /// Once it has ended: its exit code, or 128 plus the signal.
    std::optional<int> status() const;

private:
    pid_t pid_;
};

}  // namespace belay::test
