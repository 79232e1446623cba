// Bytes travel in chunks through a ring of slots, of which each end has one. The ring is small so that it
// stays in the cache, and within the default limit on the memory that an RDMA device may pin.
#pragma once

#include "files/payload.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace belay::cli {

constexpr std::size_t ring_slots = 8;
constexpr std::size_t slot_size = std::size_t{256} << 10;
constexpr std::size_t ring_size = ring_slots * slot_size;

/// A cursor over the chunks of a transfer. False past the last.
///
/// A file's size decides those of its chunks. A stream or a folder is open-ended: each write's notice carries
/// the size of its chunk, and an empty chunk is the last.
class Chunk {
public:
    explicit Chunk(const Description& payload) noexcept
        : open_ended_(payload.kind != Description::Kind::file),
          file_size_(payload.size),
          ended_(!open_ended_ && file_size_ == 0) {}

    explicit operator bool() const noexcept { return !ended_; }
    void advance(std::size_t size) noexcept {
        offset_ += size;
        slot_ = (slot_ + 1) % ring_slots;
        ended_ = open_ended_ ? size == 0 : offset_ == file_size_;
    }

    std::uint64_t offset() const noexcept { return offset_; }
    std::uint32_t slot() const noexcept { return slot_; }
    /// The start of its slot in a ring, which is a Buffer or a RemoteRegion.
    template <class Memory>
    Memory within(const Memory& ring, std::size_t size) const {
        return ring.slice(slot_ * slot_size, size);
    }

    std::uint32_t notice(std::size_t size) const noexcept {
        return slot_ + (open_ended_ ? size * ring_slots : 0);
    }
    bool is_valid_notice(std::uint32_t notice) const noexcept {
        return notice / ring_slots <= (open_ended_ ? slot_size : 0);
    }
    std::size_t size_from(std::uint32_t notice) const noexcept {
        return open_ended_ ? notice / ring_slots : std::min<std::uint64_t>(slot_size, file_size_ - offset_);
    }

    /// Whether the receiver says `slot_free` for it. It does not for a file's last lap of the ring.
    bool is_acknowledged() const noexcept { return open_ended_ || file_size_ - offset_ > ring_size; }

private:
    bool open_ended_;
    std::uint64_t file_size_;
    bool ended_;
    std::uint64_t offset_ = 0;
    std::uint32_t slot_ = 0;
};

}  // namespace belay::cli
