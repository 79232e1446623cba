#include "memory/pool.hpp"

#include "base/failure.hpp"
#include "base/poison.hpp"
#include "memory/slab.hpp"
#include "memory/storage.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace belay::detail {

namespace {

// Slabs start small, because a device pins all of one, and grow with the pool.
constexpr std::size_t smallest_slab = huge_page_size;
constexpr std::size_t largest_shared_slab = 64 * mebibyte;
// Anything larger has no class, and a slab to itself.
constexpr std::size_t largest_class = 16 * mebibyte;
constexpr std::size_t no_class = ~std::size_t{0};

struct SizeClass {
    std::size_t index, capacity;
};

// Steps of a cache line up to 512 bytes, then four to each doubling: at most a fifth is wasted.
constexpr SizeClass class_of(std::size_t size) noexcept {
    const std::size_t last = std::max<std::size_t>(size, 1) - 1;
    const std::size_t doubling = std::bit_width(last | 511) - 9;
    const std::size_t step = cache_line << doubling;
    return {(4 * doubling) + (last / step), ((last / step) + 1) * step};
}

// Aligning any other block to a page could waste most of one.
std::size_t natural_alignment(std::size_t size) noexcept {
    return size > 0 && size % page_size() == 0 ? page_size() : cache_line;
}

}  // namespace

class Pool::Block final : public Storage, public ListNode<Block> {
public:
    Block(Pool& pool, Arena& arena, Region& region, Bytes memory, std::size_t size_class, bool zero) noexcept
        : Storage(region, false),
          arena(arena),
          memory(memory),
          size_class(size_class),
          zero(zero),
          pool_(pool) {}

    Arena& arena;
    std::list<Block>::iterator position;
    Bytes memory;
    std::size_t size_class;
    bool zero;

private:
    void dispose() noexcept override { pool_.give_back(*this); }

    Pool& pool_;
};

/// A slab, and the blocks carved from it.
struct Pool::Arena {
    Arena(std::size_t size, HugePages huge_pages) : slab(size, huge_pages) {}

    Slab slab;
    std::list<Block> blocks;
    bool exclusive = false;  // It is all for one block.
    std::size_t blocks_in_use = 0;
    TimePoint idle_since = never;  // It is when trim() first saw it unused.
};

Pool::Pool(Loop& loop) : loop_(&loop), collapser_(loop) {
    static_assert(class_of(largest_class).index < class_count);
}

Pool::~Pool() = default;

Buffer Pool::allocate(std::size_t size, Fill fill, std::size_t alignment) {
    if (alignment == 0 || (alignment & (alignment - 1)) != 0)
        raise(Errc::invalid_argument, "an alignment of {} is not a power of two", alignment);
    constexpr std::size_t beyond_any_machine = std::size_t{1} << 56;
    if (size >= beyond_any_machine || alignment >= beyond_any_machine)
        raise(Errc::out_of_memory, "cannot allocate {} bytes aligned to {}", size, alignment);
    Block& block =
        take(alignment <= cache_line || alignment <= natural_alignment(size) ? size : size + alignment);

    const auto address = reinterpret_cast<std::uintptr_t>(block.memory.data());
    const Bytes memory = block.memory.subspan(round_up(address, alignment) - address, size);
    unpoison(memory.data(), size);
    if (!std::exchange(block.zero, false) && fill == Fill::zero) std::memset(memory.data(), 0, size);
    return Internals::make<Buffer>(&block, memory);
}

Buffer Pool::copy(ConstBytes contents) {
    Buffer buffer = allocate(contents.size(), Fill::anything);
    copy_into(host_bytes(buffer).data(), contents);
    return buffer;
}

Pool::Block& Pool::take(std::size_t size) {
    const SizeClass wanted =
        size <= largest_class ? class_of(size) : SizeClass{no_class, round_up(size, smallest_slab)};
    const std::lock_guard lock(mutex_);
    const bool reuse = wanted.index != no_class && !free_[wanted.index].empty();
    // The block freed last is the likeliest to be in the cache.
    Block& block = reuse ? free_[wanted.index].back() : carve(wanted.capacity, wanted.index);
    block.unlink();
    ++block.arena.blocks_in_use;
    block.arena.idle_since = never;
    bytes_allocated_ += block.memory.size();
    return block;
}

Pool::Block& Pool::carve(std::size_t capacity, std::size_t size_class) {
    const bool exclusive = size_class == no_class;
    if (!exclusive) {
        if (Block* block = carve_from_used_slabs(capacity, size_class)) return *block;
        if (Block* block = carve_from_free_blocks(capacity, size_class)) return *block;
    }
    Arena& arena = find_room(capacity, exclusive);
    // Touching a page waits while it is collapsed, which only bulk data is worth.
    if (exclusive && !arena.exclusive) collapser_.watch(arena.slab.region());
    arena.exclusive = exclusive;
    return *carve_from(arena, capacity, size_class);
}

Pool::Block* Pool::carve_from(Arena& arena, std::size_t capacity, std::size_t size_class) {
    const auto [memory, zero] = arena.slab.carve(capacity, natural_alignment(capacity));
    if (memory.empty()) return nullptr;
    if (!arena.exclusive) carving_ = &arena;
    Block& block = arena.blocks.emplace_front(*this, arena, arena.slab.region(), memory, size_class, zero);
    block.position = arena.blocks.begin();
    return &block;
}

Pool::Block* Pool::carve_from_used_slabs(std::size_t capacity, std::size_t size_class) {
    if (Block* block = carving_ != nullptr ? carve_from(*carving_, capacity, size_class) : nullptr)
        return block;
    for (Arena& arena : arenas_) {
        if (Block* block = arena.exclusive ? nullptr : carve_from(arena, capacity, size_class)) return block;
    }
    return nullptr;
}

// Returns the free blocks of other classes to their slabs, the largest first, until that has made room.
Pool::Block* Pool::carve_from_free_blocks(std::size_t capacity, std::size_t size_class) {
    for (std::size_t other = class_count; other-- > 0;) {
        while (!free_[other].empty()) {
            const Block& spare = free_[other].front();
            Arena& arena = spare.arena;
            arena.slab.take_back(spare.memory);
            arena.blocks.erase(spare.position);
            if (Block* block = carve_from(arena, capacity, size_class)) return block;
        }
    }
    return nullptr;
}

// Empties an unused slab of a suitable size, or else maps a new one.
Pool::Arena& Pool::find_room(std::size_t capacity, bool exclusive) {
    const std::size_t largest = exclusive ? 2 * capacity : largest_shared_slab;
    for (Arena& arena : arenas_) {
        if (arena.blocks_in_use != 0 || arena.slab.size() < capacity || arena.slab.size() > largest) continue;
        if (carving_ == &arena) carving_ = nullptr;
        arena.blocks.clear();
        arena.slab.reset();
        return arena;
    }
    const std::size_t growth = exclusive ? 0 : std::min(bytes_mapped_ / 4, largest_shared_slab);
    Arena& arena = arenas_.emplace_back(round_up(std::max(capacity, growth), smallest_slab),
                                        loop_->options().huge_pages);
    bytes_mapped_ += arena.slab.size();
    if (trim_timer_.deadline() == never) loop_->start_after(trim_timer_, loop_->options().pool_idle_time);
    return arena;
}

void Pool::give_back(Block& block) noexcept {
    if (fork_guard_.inherited()) return;
    poison(block.memory.data(), block.memory.size());
    std::unique_lock lock(mutex_);
    bytes_allocated_ -= block.memory.size();
    if (block.size_class != no_class) free_[block.size_class].push_back(block);
    if (--block.arena.blocks_in_use != 0 || loop_ != nullptr) return;

    const Arenas unused = remove_idle(never);
    const bool last = arenas_.empty();
    lock.unlock();
    if (last) delete this;
}

// The caller unmaps the slabs, once it has let go of the lock.
Pool::Arenas Pool::remove_idle(TimePoint idle_before) noexcept {
    Arenas removed;
    for (auto next = arenas_.begin(); next != arenas_.end();) {
        const auto arena = next++;
        if (arena->blocks_in_use != 0 || arena->idle_since > idle_before) continue;
        if (carving_ == &*arena) carving_ = nullptr;
        arena->blocks.clear();
        bytes_mapped_ -= arena->slab.size();
        removed.splice(removed.end(), arenas_, arena);
    }
    return removed;
}

void Pool::trim() {
    const Duration idle_time = loop_->options().pool_idle_time;
    const TimePoint now = loop_->now();
    std::unique_lock lock(mutex_);
    for (Arena& arena : arenas_) {
        if (arena.blocks_in_use == 0) arena.idle_since = std::min(arena.idle_since, now);
    }
    Arenas unused = collapser_.is_collapsing() ? Arenas() : remove_idle(now - idle_time);
    lock.unlock();
    for (Arena& arena : unused) collapser_.forget(arena.slab.region());
    constexpr Duration shortest_interval = std::chrono::milliseconds(10);
    if (!arenas_.empty()) loop_->start_after(trim_timer_, std::max(idle_time / 2, shortest_interval));
}

void Pool::close() noexcept {
    trim_timer_.stop();
    collapser_.stop();
    std::unique_lock lock(mutex_);
    loop_ = nullptr;
    const Arenas unused = remove_idle(never);
    const bool last = arenas_.empty();
    lock.unlock();
    if (last) delete this;
}

std::size_t Pool::bytes_allocated() {
    const std::lock_guard lock(mutex_);
    return bytes_allocated_;
}

std::size_t Pool::bytes_mapped() {
    const std::lock_guard lock(mutex_);
    return bytes_mapped_;
}

}  // namespace belay::detail
