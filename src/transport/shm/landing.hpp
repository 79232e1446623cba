// Messages that are copied once. The receiver shares an area, the sender copies a payload into it, and the
// receiver's user gets that very memory as a Buffer.
//
// An area serves one direction of one connection and is never used for anything else, so it needs no fence.
// It is cut into chunks. The sender fills a block of neighbouring chunks with one payload after another, and
// gets them back when the last Buffer in the block has gone. While it has none, payloads go through the ring.
#pragma once

#include <belay/buffer.hpp>

#include "base/rare.hpp"
#include "memory/storage.hpp"
#include "transport/shm/channel.hpp"
#include "transport/shm/ring.hpp"

#include <memory>

namespace belay::detail::shm {

constexpr std::size_t chunk_size = 32 * kibibyte;
constexpr std::size_t largest_landing = 256 * kibibyte;

/// Where a payload is in the area. It stands for the payload in the ring.
struct Landed {
    std::uint32_t offset, size;
};

/// The sender's side.
class LandingWriter : Immovable {
public:
    explicit LandingWriter(const Channel& channel) noexcept : channel_(channel) {}

    /// Takes the peer's area, unless it cannot be mapped.
    void attach(const Descriptor& file) noexcept;

    /// Returns false if the payload has to go through the ring.
    bool try_copy(ConstBytes payload, Landed& landed) noexcept {
        if (aligned_for(payload.size()) + payload.size() > end_ && !begin_block(payload.size())) return false;
        const std::size_t offset = aligned_for(payload.size());
        std::memcpy(area_.bytes().data() + offset, payload.data(), payload.size());
        next_ = round_up(offset + payload.size(), cache_line);
        landed = {static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(payload.size())};
        return true;
    }

    /// A shorter way for a payload of more than one cache line and at most two. It makes no call.
    bool can_copy_small(std::size_t size) const noexcept {
        return size <= 2 * cache_line && next_ + (2 * cache_line) <= end_;
    }
    Landed copy_small(ConstBytes payload) noexcept {
        const std::size_t offset = std::exchange(next_, next_ + (2 * cache_line));
        const std::size_t last = payload.size() - cache_line;
        std::byte* const place = area_.bytes().data() + offset;
        std::memcpy(place, payload.data(), cache_line);
        std::memcpy(place + last, payload.data() + last, cache_line);
        return {static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(payload.size())};
    }

    /// Takes the lines of a small payload ahead of time, as its record would have to wait for them.
    void prefetch_next() const noexcept {
        prefetch_for_writing(area_.bytes().data() + next_);
        prefetch_for_writing(area_.bytes().data() + next_ + cache_line);
    }

private:
    // As in the pool, whole pages start at a page.
    std::size_t aligned_for(std::size_t size) const noexcept {
        return (size & page_mask_) == 0 ? (next_ + page_mask_) & ~page_mask_ : next_;
    }
    [[gnu::noinline]] bool begin_block(std::size_t size) noexcept;

    const Channel& channel_;
    const std::size_t page_mask_ = std::min(page_size(), chunk_size) - 1;  // A block starts only at a chunk.
    Mapping area_;
    std::size_t next_ = 0, end_ = 0;  // What is left of the block.
    std::uint64_t free_chunks_ = 0;
    std::size_t bytes_without_area_ = 0;
};

/// The receiver's side.
class LandingReader : Immovable {
public:
    LandingReader() noexcept;
    ~LandingReader();

    /// Makes the area and sends it to the peer, unless this process has enough of them or is short of
    /// something.
    void offer_area(const Channel& channel) noexcept;

    /// Returns false if the sender had no right to that place.
    bool admit(Landed landed) noexcept {
        return continues_block(landed) || (landed.size > 0 && begin_block(landed));
    }
    /// That is the usual case of admit(), and makes no call.
    bool continues_block(Landed landed) const noexcept {
        return landed.size > 0 && landed.offset >= next_ && std::size_t{landed.offset} + landed.size <= end_;
    }
    /// Call it after either of those.
    LandedFrame take(const std::byte* head, Landed landed) noexcept {
        next_ = round_up(std::size_t{landed.offset} + landed.size, cache_line);
        --spare_references_;
        return {head, start_ + landed.offset, landed.size};
    }
    BufferState& block() const noexcept { return *block_; }

private:
    class Area;

    [[gnu::noinline]] bool begin_block(Landed first) noexcept;
    void end_block() noexcept;

    std::shared_ptr<Area> area_;
    VirtualAddress start_{};
    Storage* block_ = nullptr;
    std::size_t spare_references_ = 0;  // They are taken all at once, which spares each Buffer an atomic.
    std::size_t next_ = 0, end_ = 0;
};

}  // namespace belay::detail::shm
