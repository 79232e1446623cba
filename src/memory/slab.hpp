#pragma once

#include <belay/options.hpp>

#include "base/mapping.hpp"
#include "memory/region.hpp"

#include <map>
#include <optional>
#include <set>

namespace belay::detail {

/// A large mapping that the pool carves up. Where the system allows, it is a memory file, so that a peer
/// on this host can map it.
class Slab : Immovable {
public:
    /// `size` is a whole number of huge pages. Throws out_of_memory.
    Slab(std::size_t size, HugePages huge_pages);
    ~Slab();

    Region& region() noexcept { return *region_; }
    std::size_t size() const noexcept { return mapping_.bytes().size(); }

    struct Carving {
        Bytes memory;       ///< It is empty if there was no room.
        bool zero = false;  ///< Whether it was never used before.
    };
    /// Takes memory from the smallest hole that fits.
    Carving carve(std::size_t size, std::size_t alignment);
    /// Makes `memory` a hole, which merges with its neighbours.
    void take_back(Bytes memory);
    /// Forgets what was carved.
    void reset();

private:
    using Holes = std::map<std::size_t, std::size_t>;

    void add_hole(std::size_t offset, std::size_t size);
    Holes::iterator remove_hole(Holes::iterator hole) noexcept;

    Mapping mapping_;
    std::optional<Region> region_;
    std::uint64_t forks_at_birth_ = forks_made();
    Holes holes_;  // Sizes by offset.
    std::set<std::pair<std::size_t, std::size_t>> holes_by_size_;
    std::size_t dirty_ = 0;  // Nothing from here on was ever carved.
};

}  // namespace belay::detail
