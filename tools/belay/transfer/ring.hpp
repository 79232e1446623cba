// A file travels in chunks through a ring of slots, of which each end has one. The ring is small so that it
// stays in the cache, and within the default limit on the memory that an RDMA device may pin.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace belay::cli {

constexpr std::size_t ring_slots = 8;
constexpr std::size_t slot_size = std::size_t{256} << 10;
constexpr std::size_t ring_size = ring_slots * slot_size;

/// A cursor over the chunks of a file. False past the last.
class Chunk {
public:
    explicit Chunk(std::uint64_t file_size) noexcept : file_size_(file_size) {}

    explicit operator bool() const noexcept { return offset_ < file_size_; }
    void advance() noexcept { offset_ = end(); }

    std::uint64_t offset() const noexcept { return offset_; }
    std::uint64_t end() const noexcept { return offset_ + size(); }
    std::size_t size() const noexcept { return std::min<std::uint64_t>(slot_size, file_size_ - offset_); }

    std::uint32_t slot() const noexcept { return offset_ / slot_size % ring_slots; }
    bool slot_is_needed_again() const noexcept { return file_size_ - offset_ > ring_size; }
    /// Its place in a ring, which is a Buffer or a RemoteRegion.
    template <class Memory>
    Memory within(const Memory& ring) const {
        return ring.slice(slot() * slot_size, size());
    }

private:
    std::uint64_t file_size_;
    std::uint64_t offset_ = 0;
};

}  // namespace belay::cli
