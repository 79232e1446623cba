#pragma once

#include "support/peer_program.hpp"

#include <sys/types.h>

#include <functional>
#include <optional>

namespace belay::test {

/// A forked child, which is killed with its scope or its parent.
class Process final : public PeerProgram {
public:
    /// The child exits with 0 if `body` returns, and with 1 as soon as one of its expectations fails.
    explicit Process(const std::function<void()>& body);
    ~Process() override;

    void kill() override;
    void stop() override;
    void resume() override;

    bool stopped() const;
    std::optional<int> status() const override;

private:
    pid_t pid_;
};

/// Makes limits such as that of locked memory bind this process, even as root. False if the system refuses.
bool drop_capabilities();

}  // namespace belay::test
