#pragma once

#include "arena.hpp"

#include <belay/connection.hpp>

#include <sys/uio.h>

namespace belay::bench {

/// The least that a write over TCP can be while its memory can be taken back at any moment: the kernel copies
/// each segment in and out again, and one byte comes back. Both ends know the segments, and neither sleeps.
class BareSocket {
public:
    /// Both processes make one. It lasts as long as they do.
    BareSocket(Arena& arena, std::size_t area, std::span<const Segment> segments);

    /// Both call it. The leader sends the segments that many times, and is answered once.
    void write(std::size_t times = 1);

private:
    void move(std::span<const iovec> parts, bool sends) const;

    bool leads_;
    int socket_ = -1;
    std::vector<iovec> parts_;
};

}  // namespace belay::bench
