#pragma once

#include "base/descriptor.hpp"
#include "base/mapping.hpp"

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

namespace belay::detail::shm {

constexpr std::size_t gate_count = std::size_t{1} << 16;
constexpr std::size_t smallest_ring = 64 * kibibyte;
constexpr std::size_t largest_ring = 64 * mebibyte;

/// What one end shows the other in their shared segment.
struct End {
    enum Sleep : std::uint32_t { awake, until_frames, until_frames_or_room };

    alignas(cache_line) std::atomic<std::uint32_t> sleep;
    /// Whether this end can copy to and from the other's private memory.
    std::atomic<std::uint32_t> reaches_peer;
    alignas(cache_line) std::atomic<std::uint64_t> consumed;
    /// Each lease from this end has a gate. Only those in use are resident.
    alignas(cache_line) std::array<std::atomic<std::uint64_t>, gate_count> gates;
};

/// A message on the Unix socket.
struct Notice {
    enum Kind : std::uint64_t {
        doorbell,
        segment,
        slab,
        slab_gone,
        slab_missed,
        gpu_ring,
        gpu_file,
        wants_landing,
        landing
    };

    Kind kind;
    std::uint64_t id = 0;  ///< A slab's, or the position of a GpuRequest.
};

/// What joins two processes: a segment with both Ends and both rings, and a Unix socket that carries
/// descriptors, wakes a sleeper, and shows when the peer has gone.
class Channel {
public:
    Channel(Descriptor socket, pid_t peer) noexcept : socket_(std::move(socket)), peer_(peer) {}

    static std::size_t segment_size(std::size_t ring_size) noexcept { return 2 * (sizeof(End) + ring_size); }
    /// Throws if it cannot be mapped, or is of an impossible size.
    void attach(const Descriptor& segment, bool is_server);

    End& mine() const noexcept { return *mine_; }
    End& theirs() const noexcept { return *theirs_; }
    Bytes outgoing_ring() const noexcept { return outgoing_; }
    Bytes incoming_ring() const noexcept { return incoming_; }
    pid_t peer() const noexcept { return peer_; }
    int fd() const noexcept { return socket_.get(); }

    /// Returns false if the socket is full or closed.
    bool send(Notice notice, const Descriptor* file = nullptr) const noexcept;
    /// Never waits. `file` gets the notice's descriptor, unless descriptors have run out.
    std::optional<Notice> receive(Descriptor& file) const;

    /// Promises the peer that this end will not touch its memory again.
    void hang_up() const noexcept;
    /// Whether the peer has made that promise, or died.
    bool peer_gone() const noexcept;
    /// Whether the last of the peer's threads has ended, so that the kernel has released all that it had
    /// open.
    bool peer_exited() const;

private:
    Descriptor socket_;
    pid_t peer_;
    Mapping segment_;
    End* mine_ = nullptr;
    End* theirs_ = nullptr;
    Bytes outgoing_;
    Bytes incoming_;
};

}  // namespace belay::detail::shm
