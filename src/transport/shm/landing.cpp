#include "transport/shm/landing.hpp"

#include "base/fork.hpp"
#include "memory/slab.hpp"

#include <bit>
#include <deque>

namespace belay::detail::shm {

namespace {

constexpr std::size_t chunk_count = 63;
constexpr std::size_t area_size = (chunk_count + 1) * chunk_size;
// The sender keeps to the first chunks while it can, so that they stay in its cache and the rest are never
// resident.
constexpr std::uint64_t preferred_chunks = 0xFF;
// A connection that sends less than this is not worth an area.
constexpr std::size_t bytes_before_asking = 256 * kibibyte;
// One message that the user keeps holds a whole area and its descriptor, so their number is bounded.
constexpr std::size_t most_areas_in_process = 32;

std::size_t chunks_for(std::size_t size) noexcept { return round_up(size, chunk_size) / chunk_size; }

std::uint64_t chunk_run(std::size_t first, std::size_t count) noexcept {
    return ((std::uint64_t{1} << count) - 1) << first;
}

// Returns the chunks at which `count` neighbours begin.
std::uint64_t runs_in(std::uint64_t chunks, std::size_t count) noexcept {
    for (; count > 1; --count) chunks &= chunks >> 1;
    return chunks;
}

/// The chunks that the receiver has given back, and the sender has not yet collected.
std::atomic_ref<std::uint64_t> returned_chunks(Bytes area) noexcept {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(&area[chunk_count * chunk_size]));
}

class AreaPermit : Immovable {
public:
    AreaPermit() {
        if (++count_.areas <= most_areas_in_process) return;
        --count_.areas;
        raise(Errc::out_of_memory, "this process has enough landing areas");
    }
    ~AreaPermit() { --count_.areas; }

private:
    struct Count {
        std::atomic<std::size_t> areas{0};
    };
    Count& count_ = process_wide<Count>();
};

}  // namespace

// ---- Sending

void LandingWriter::attach(const Descriptor& file) noexcept {
    Mapping area = Mapping::shared(file);
    if (area_ || area.bytes().size() != area_size) return;
    area_ = std::move(area);
    free_chunks_ = chunk_run(0, chunk_count);
}

bool LandingWriter::begin_block(std::size_t size) noexcept {
    if (!area_) {
        const std::size_t before = std::exchange(bytes_without_area_, bytes_without_area_ + size);
        if (before < bytes_before_asking && bytes_without_area_ >= bytes_before_asking)
            channel_.send({Notice::wants_landing});
        return false;
    }
    const std::size_t count = chunks_for(size);
    const std::atomic_ref returned = returned_chunks(area_.bytes());
    if (runs_in(free_chunks_ & preferred_chunks, count) == 0 && returned.load(std::memory_order_relaxed) != 0)
        free_chunks_ |= returned.exchange(0, std::memory_order_acquire) & chunk_run(0, chunk_count);
    const std::uint64_t runs = runs_in(free_chunks_, count);
    if (runs == 0) return false;
    const auto first = static_cast<std::size_t>(std::countr_zero(runs));
    free_chunks_ &= ~chunk_run(first, count);
    next_ = first * chunk_size;
    end_ = next_ + (count * chunk_size);
    return true;
}

// ---- Receiving

/// It lasts as long as its connection or any of its blocks, which may end on any thread.
class LandingReader::Area : AreaPermit, public std::enable_shared_from_this<Area> {
public:
    Area() {
        while (blocks_.size() < chunk_count) blocks_.emplace_back(region());
    }

    Region& region() noexcept { return slab_.region(); }

    /// Returns null if any of the chunks is in use.
    Storage* open(std::size_t first, std::size_t count) noexcept {
        const std::uint64_t chunks = chunk_run(first, count);
        if ((in_use_.fetch_or(chunks, std::memory_order_acquire) & chunks) != 0) return nullptr;
        blocks_[first].area = weak_from_this().lock();
        blocks_[first].chunks = chunks;
        return &blocks_[first];
    }

private:
    struct Block final : Storage {
        explicit Block(Region& region) noexcept : Storage(region, false) { mark_as_landing_block(); }
        void dispose() noexcept override {
            if (!area->fork_guard_.inherited()) std::exchange(area, nullptr)->give_back(chunks);
        }

        std::shared_ptr<Area> area;
        std::uint64_t chunks = 0;
    };

    void give_back(std::uint64_t chunks) noexcept {
        in_use_.fetch_and(~chunks, std::memory_order_release);
        returned_.fetch_or(chunks, std::memory_order_release);
    }

    ForkGuard fork_guard_;
    Slab slab_{area_size, HugePages::transparent};
    std::atomic_ref<std::uint64_t> returned_ = returned_chunks(region().host_bytes(region().range()));
    std::atomic<std::uint64_t> in_use_{0};
    std::deque<Block> blocks_;  // By their first chunk.
};

LandingReader::LandingReader() noexcept = default;

LandingReader::~LandingReader() { end_block(); }

void LandingReader::offer_area(const Channel& channel) noexcept try {
    if (area_) return;
    auto area = std::make_shared<Area>();
    const std::shared_ptr<const SharedFile>& file = area->region().file();
    if (!file || !channel.send({Notice::landing}, &file->descriptor)) return;
    start_ = area->region().range().start;
    area_ = std::move(area);
} catch (const std::exception&) {
    return;  // The ring will do.
}

bool LandingReader::begin_block(Landed first) noexcept {
    end_block();
    const std::size_t count = chunks_for(first.size);
    if (!area_ || first.offset % chunk_size != 0 || first.size > largest_landing ||
        !fits(first.offset / chunk_size, count, chunk_count))
        return false;
    block_ = area_->open(first.offset / chunk_size, count);
    if (block_ == nullptr) return false;
    end_ = first.offset + (count * chunk_size);
    // No two payloads start in one cache line, and the reader needs one reference for itself.
    spare_references_ = (largest_landing / cache_line) + 1;
    block_->retain(spare_references_);
    return true;
}

void LandingReader::end_block() noexcept {
    if (block_ != nullptr) std::exchange(block_, nullptr)->release(spare_references_);
    next_ = end_ = 0;
}

}  // namespace belay::detail::shm
