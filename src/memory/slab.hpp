#pragma once

#include "base/mapping.hpp"
#include "memory/region.hpp"

#include <optional>

namespace belay::detail {

/// A large mapping that the pool carves up. Where the system allows, it is a memory file, so that a peer
/// on this host can map it.
class Slab : Immovable {
public:
    /// Throws out_of_memory.
    explicit Slab(std::size_t size);
    ~Slab();

    Region& region() noexcept { return *region_; }
    std::size_t size() const noexcept { return mapping_.bytes().size(); }

    /// The next `size` bytes, or none if they do not fit.
    Bytes carve(std::size_t size, std::size_t alignment) noexcept;
    /// Forgets what was carved.
    void reset() noexcept;
    /// Whether the memory from `start` on was never used before, and so is zero.
    bool untouched(const std::byte* start) const noexcept {
        return start >= mapping_.bytes().data() + dirty_;
    }

private:
    Mapping mapping_;
    std::optional<Region> region_;
    std::uint64_t forks_at_birth_ = forks_made();
    std::size_t carved_ = 0;
    std::size_t dirty_ = 0;
};

}  // namespace belay::detail
