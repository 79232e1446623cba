#pragma once

#include <belay/connection.hpp>

#include <atomic>

namespace belay::bench {

/// Like that of Belay's pool once it is written, in huge pages if it can be. It lasts as long as the process.
std::byte* shared_memory(std::size_t size);

/// The least that one core can do to write scattered pages into shared memory whose owner can take it back: a
/// gate around each mebibyte, and the quickest copy that we have found. It checks nothing, and uses nothing
/// of Belay's.
class BarePages {
public:
    /// The memory lasts as long as the process.
    explicit BarePages(std::size_t area);

    /// The segments are whole cache lines.
    void write(std::span<const Segment> segments);

private:
    std::byte *source_, *target_;
    std::atomic<std::uint64_t> gate_{0};
};

}  // namespace belay::bench
