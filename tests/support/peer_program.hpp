#pragma once

#include <optional>

namespace belay::test {

/// A program that runs beside the test, and that the test can stop and kill.
class PeerProgram {
public:
    PeerProgram() = default;
    PeerProgram(const PeerProgram&) = delete;
    PeerProgram& operator=(const PeerProgram&) = delete;
    virtual ~PeerProgram() = default;

    /// kill() and stop() return once they have taken effect.
    virtual void kill() = 0;
    virtual void stop() = 0;
    virtual void resume() = 0;

    /// Empty while the program runs. Then its exit code, or 128 plus the signal that ended it.
    virtual std::optional<int> status() const = 0;
};

}  // namespace belay::test
