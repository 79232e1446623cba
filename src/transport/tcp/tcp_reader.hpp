#pragma once

#include "base/descriptor.hpp"
#include "transport/link.hpp"

#include <memory>

namespace belay::detail {

/// Reads frames from a socket: many small ones at once, or a large payload straight into place.
class TcpReader : Immovable {
public:
    explicit TcpReader(const Descriptor& socket);

    /// Delivers what has arrived, up to a fair share, or reports the end of the socket. Returns how many
    /// bytes that was.
    std::size_t read(LinkEvents& events);
    /// Ends all events, even during a read().
    void stop() noexcept { stopped_ = true; }

private:
    static constexpr std::size_t capacity = 32 * kibibyte;

    void deliver(LinkEvents& events);
    void place(LinkEvents& events, ConstBytes payload);

    const Descriptor& socket_;
    std::unique_ptr<std::array<std::byte, capacity>> input_;
    std::size_t filled_ = 0;
    std::size_t payload_left_ = 0;
    bool in_bulk_ = false;
    bool stopped_ = false;
};

}  // namespace belay::detail
