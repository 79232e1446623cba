#pragma once

#include <belay/detail/export.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <new>
#include <utility>
#include <vector>

namespace belay::detail {

/// The free blocks of one size class. It keeps `room` more, and the heap gets the rest.
struct FreeList {
    struct Block {
        Block* next;
    };

    void* pop() noexcept {
        ++room;
        Block* const block = std::exchange(top, top->next);
        __builtin_prefetch(top != nullptr ? top : block);  // Null would cost a walk of the page tables.
        return block;
    }
    void push(void* block) noexcept {
        --room;
        top = new (block) Block{top};
    }

    Block* top;
    std::size_t room;
};

/// Blocks come in steps of 64 bytes up to 1 KiB, and then in powers of two. The last size class stands for
/// all blocks that are too large to keep, so its list has no room.
constexpr std::size_t block_step = 64, stepped_classes = 16;
using FreeLists = std::array<FreeList, stepped_classes + 11>;
constexpr std::size_t size_class_of(std::size_t size) noexcept {
    const std::size_t steps = (size - (size != 0 ? 1 : 0)) / block_step;
    if (steps < stepped_classes) return steps;
    const std::size_t index =
        stepped_classes - 1 + static_cast<std::size_t>(std::bit_width(steps / stepped_classes));
    return index < FreeLists().size() ? index : FreeLists().size() - 1;
}

// A faster model of TLS would make dlopen() fail once other libraries have used up the static TLS.
BELAY_API extern thread_local constinit FreeLists free_lists;
BELAY_API void* allocate_block_slow(std::size_t size);
BELAY_API void free_block_slow(void* block, std::size_t size) noexcept;

/// Allocates from a per-thread cache, so that a steady stream of operations never reaches the heap.
/// A block may be freed on any thread.
inline void* allocate_block(std::size_t size) {
    FreeList& list = free_lists[size_class_of(size)];
    return list.top != nullptr ? list.pop() : allocate_block_slow(size);
}
inline void free_block(void* block, std::size_t size) noexcept {
    FreeList& list = free_lists[size_class_of(size)];
    list.room != 0 ? list.push(block) : free_block_slow(block, size);
}

/// A base that puts objects, or coroutine frames, in recycled blocks.
class BELAY_API Recycled {
public:
    // NOLINTNEXTLINE(misc-new-delete-overloads): the sized delete below is its pair.
    static void* operator new(std::size_t size) { return allocate_block(size); }
    static void operator delete(void* block, std::size_t size) noexcept { free_block(block, size); }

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
    T* allocate(std::size_t count) { return static_cast<T*>(allocate_block(count * sizeof(T))); }
    void deallocate(T* block, std::size_t count) noexcept {
        free_block(static_cast<void*>(block), count * sizeof(T));
    }
    // NOLINTEND(bugprone-sizeof-expression)
    bool operator==(const RecyclingAllocator&) const = default;
};

template <class T>
using RecycledVector = std::vector<T, RecyclingAllocator<T>>;

}  // namespace belay::detail
