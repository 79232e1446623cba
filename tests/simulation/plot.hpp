#pragma once

#include "simulation/history.hpp"

#include <array>

namespace belay::test {

/// The model of one lease. Its peer sees a counter, and then some cells. Its size is its name.
struct Plot {
    static constexpr std::size_t cell_count = 3;
    static constexpr std::size_t word_size = sizeof(std::uint64_t);

    explicit Plot(std::size_t cell_size) : cell_size(cell_size), pages{{0, size()}} {}

    std::size_t size() const { return word_size + (cell_count * cell_size); }
    std::size_t offset_of(std::size_t cell) const { return word_size + (cell * cell_size); }

    /// Lays it out in memory of twice its size, in pages that do not end where the cells do.
    void scatter();
    /// Looks at the owner's memory. What lies between the pages must still be zero.
    void on_seen(Bytes memory, std::uint64_t now, bool final);
    void check() const;

    std::size_t cell_size;
    std::vector<Range> pages;
    Block* block = nullptr;  ///< Null for a requested region.
    std::array<Cell, cell_count> cells;
    Counter counter;
    Deliveries notifications{false};
    bool writable = true;
    bool may_have_ended = false;  ///< Only then is `revoked` a fair answer, or a notification lost.
    bool handed_back = false;     ///< For certain.
    int hand_backs = 0;           ///< That may have had an effect.
    bool came_back = false;
    std::uint64_t offer = 0;  ///< Its id, if it was offered.
};

}  // namespace belay::test
