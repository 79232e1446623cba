#pragma once

#include <belay/detail/export.hpp>

#include <cstddef>
#include <new>
#include <vector>

namespace belay::detail {

/// Blocks from a per-thread cache, so that a steady stream of operations never reaches the heap.
/// A block may be given back on any thread.
BELAY_API void* take_block(std::size_t size);
BELAY_API void give_block(void* block, std::size_t size) noexcept;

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
