#pragma once

#include "base/descriptor.hpp"
#include "transport/framing.hpp"

#include <memory>

namespace belay::detail {

/// Reads frames from a socket: many small ones at once, or a large payload straight into place.
class TcpReader : Immovable {
public:
    /// The readers of one thread can share this, as none keeps anything there between its reads.
    using Scratch = std::array<std::byte, 128 * kibibyte>;

    TcpReader(const Descriptor& socket, std::shared_ptr<Scratch> scratch) noexcept
        : socket_(socket), scratch_(std::move(scratch)) {}

    /// Delivers what has arrived, up to a fair share, or reports the end of the socket. Returns how many
    /// bytes that was.
    std::size_t read(LinkEvents& events);
    /// Ends all events, even during a read().
    void stop() noexcept { stopped_ = true; }

private:
    static constexpr std::size_t longest_start = sizeof(FramePrefix) + max_head_size;

    void deliver(LinkEvents& events, ConstBytes rest);
    void place(LinkEvents& events, ConstBytes payload);

    const Descriptor& socket_;
    std::shared_ptr<Scratch> scratch_;
    std::array<std::byte, longest_start> start_;  // It has what has arrived of the next prefix and head.
    std::size_t started_ = 0;
    std::size_t payload_left_ = 0;
    bool in_bulk_ = false;
    bool stopped_ = false;
};

}  // namespace belay::detail
