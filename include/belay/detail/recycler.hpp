#pragma once

#include <belay/detail/export.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <new>
#include <utility>
#include <vector>

namespace belay::detail {

/// Free blocks of one size, and how many more are worth keeping.
struct BlockShelf {
    struct Block {
        Block* next;
    };

    void* take() noexcept {
        ++room;
        return std::exchange(top, top->next);
    }
    void give(void* block) noexcept {
        --room;
        top = new (block) Block{top};
    }

    Block* top;
    std::size_t room;
};

/// Blocks come in steps of 64 bytes up to 1 KiB, and then in powers of two. The last shelf stands for all
/// that are too large to keep, and has no room.
constexpr std::size_t block_step = 64, stepped_shelves = 16;
using BlockShelves = std::array<BlockShelf, stepped_shelves + 11>;
constexpr std::size_t shelf_for(std::size_t size) noexcept {
    const std::size_t steps = (size - (size != 0 ? 1 : 0)) / block_step;
    if (steps < stepped_shelves) return steps;
    const std::size_t shelf =
        stepped_shelves - 1 + static_cast<std::size_t>(std::bit_width(steps / stepped_shelves));
    return shelf < BlockShelves().size() ? shelf : BlockShelves().size() - 1;
}

[[gnu::tls_model("initial-exec")]] BELAY_API extern thread_local constinit BlockShelves block_shelves;
BELAY_API void* take_unshelved_block(std::size_t size);
BELAY_API void give_unshelved_block(void* block, std::size_t size) noexcept;

/// Blocks from a per-thread cache, so that a steady stream of operations never reaches the heap.
/// A block may be given back on any thread.
inline void* take_block(std::size_t size) {
    BlockShelf& shelf = block_shelves[shelf_for(size)];
    return shelf.top != nullptr ? shelf.take() : take_unshelved_block(size);
}
inline void give_block(void* block, std::size_t size) noexcept {
    BlockShelf& shelf = block_shelves[shelf_for(size)];
    shelf.room != 0 ? shelf.give(block) : give_unshelved_block(block, size);
}

/// A base that puts objects, or coroutine frames, in recycled blocks.
class BELAY_API Recycled {
public:
    // NOLINTNEXTLINE(misc-new-delete-overloads): the sized delete below is its pair.
    static void* operator new(std::size_t size) { return take_block(size); }
    static void operator delete(void* block, std::size_t size) noexcept { give_block(block, size); }

    static void* operator new(std::size_t size, std::align_val_t alignment) {
        return ::operator new(size, alignment);
    }
    static void operator delete(void* block, std::align_val_t alignment) noexcept {
        ::operator delete(block, alignment);
    }
};

template <class T>
struct RecyclingAllocator {
    using value_type = T;

    RecyclingAllocator() = default;
    template <class Other>
    RecyclingAllocator(const RecyclingAllocator<Other>& /*other*/) noexcept {}

    // NOLINTBEGIN(bugprone-sizeof-expression): containers also allocate arrays of pointers.
    T* allocate(std::size_t count) { return static_cast<T*>(take_block(count * sizeof(T))); }
    void deallocate(T* block, std::size_t count) noexcept {
        give_block(static_cast<void*>(block), count * sizeof(T));
    }
    // NOLINTEND(bugprone-sizeof-expression)
    bool operator==(const RecyclingAllocator&) const = default;
};

template <class T>
using RecycledVector = std::vector<T, RecyclingAllocator<T>>;

}  // namespace belay::detail
