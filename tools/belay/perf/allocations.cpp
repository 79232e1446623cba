// Replaces the global allocation functions to count their calls. The array and nothrow forms call these.
#include "perf/allocations.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

constinit std::atomic<std::uint64_t> allocations{0};

void* allocate(std::size_t size, std::size_t alignment) {
    allocations.fetch_add(1, std::memory_order_relaxed);
    void* memory = nullptr;
    alignment = std::max(alignment, alignof(std::max_align_t));
    if (::posix_memalign(&memory, alignment, std::max<std::size_t>(size, 1)) != 0) throw std::bad_alloc();
    return memory;
}

}  // namespace

std::uint64_t belay::cli::heap_allocations() noexcept { return allocations.load(std::memory_order_relaxed); }

void* operator new(std::size_t size) { return allocate(size, 1); }
void* operator new(std::size_t size, std::align_val_t alignment) {
    return allocate(size, static_cast<std::size_t>(alignment));
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
    std::free(memory);
}
