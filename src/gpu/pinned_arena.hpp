#pragma once

#include "gpu/gpu.hpp"

namespace belay::detail {

/// A part of a chunk, which it keeps.
struct Pinned {
    Bytes bytes;
    Gpu::Chunk chunk;
};

/// Cuts chunks of pinned memory into parts, so that a small copy does not take a whole one.
class PinnedArena {
public:
    /// Returns at least `least` free bytes. They are aligned as `partner` is, since a kernel can then copy
    /// between the two in whole words.
    Bytes room(Gpu& gpu, VirtualAddress partner, std::size_t least = 1) {
        const std::size_t misalignment = number_of(partner) % widest_word;
        used_ += (misalignment - used_) % widest_word;
        if (!chunk_ || used_ + least > Gpu::chunk_size) {
            chunk_ = gpu.take_chunk();
            used_ = misalignment;
        }
        return {chunk_.get() + used_, Gpu::chunk_size - used_};
    }
    /// Takes the start of what room() returned last.
    Pinned take(std::size_t size) noexcept {
        return {{chunk_.get() + std::exchange(used_, used_ + size), size}, chunk_};
    }

private:
    static constexpr std::size_t widest_word = 16;

    Gpu::Chunk chunk_;
    std::size_t used_ = 0;
};

}  // namespace belay::detail
