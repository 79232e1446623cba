#pragma once

#include <belay/fabric/advertisement.hpp>
#include <belay/fabric/endpoint.hpp>

#include <sys/types.h>

#include <cstddef>
#include <cstdio>
#include <optional>
#include <string>

namespace belay::fabric::test {

/// examples/fabric_target.c, in a process that is killed with this object.
class PlainClient {
public:
    static constexpr std::size_t memory_size = std::size_t{64} << 20;

    explicit PlainClient(const EndpointOptions& where);
    PlainClient(const PlainClient&) = delete;
    PlainClient& operator=(const PlainClient&) = delete;
    ~PlainClient();

    /// Waits until it has started.
    const Advertisement& memory();

    /// Both return once the signal has taken effect.
    void kill();
    void stop();
    void resume();

    /// Has it exit, and returns its own account of what its memory holds.
    std::string last_words();

private:
    pid_t pid_ = -1;
    std::FILE* output_ = nullptr;
    std::FILE* errors_ = nullptr;
    std::optional<Advertisement> memory_;
};

}  // namespace belay::fabric::test
