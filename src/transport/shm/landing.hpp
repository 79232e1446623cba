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

    /// Returns an empty Buffer if the sender had no right to that place.
    Buffer take(Landed landed) noexcept {
        const bool continues = landed.offset >= next_ && fits(landed.offset, landed.size, end_);
        if (landed.size == 0 || (!continues && !begin_block(landed))) return {};
        next_ = round_up(std::size_t{landed.offset} + landed.size, cache_line);
        --spare_references_;
        Buffer payload;
        Internals::state(payload) = Ref<BufferState>::adopt(block_);
        Internals::bytes(payload) = {start_ + landed.offset, landed.size};
        return payload;
    }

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
