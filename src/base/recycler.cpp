#include <belay/detail/recycler.hpp>
#include <belay/detail/ref.hpp>

#include "base/bytes.hpp"
#include "base/poison.hpp"

namespace belay::detail {

thread_local constinit FreeLists free_lists{};

namespace {

constexpr std::size_t too_large_to_keep = FreeLists().size() - 1;

constexpr std::size_t block_size(std::size_t size_class) noexcept {
    return size_class < stepped_classes
               ? (size_class + 1) * block_step
               : (stepped_classes * block_step) << (size_class + 1 - stepped_classes);
}
static_assert(block_size(too_large_to_keep - 1) == mebibyte &&
              size_class_of(mebibyte) == too_large_to_keep - 1);

// Small blocks hold operations, of which tens of thousands may be in flight.
constexpr std::size_t blocks_kept(std::size_t size_class) noexcept {
    return size_class < stepped_classes ? 32768 : 4 * mebibyte / block_size(size_class);
}

#ifdef BELAY_ADDRESS_SANITIZER
// Inline code may have been compiled without the sanitizer, so its lists stay empty and it calls this file.
thread_local constinit FreeLists poisoned_lists{};
FreeLists& lists_in_use() noexcept { return poisoned_lists; }
#else
FreeLists& lists_in_use() noexcept { return free_lists; }
#endif

thread_local constinit bool cache_enabled = false;

/// Gives this thread's free lists room, and empties them when the thread ends.
class ThreadCache : Immovable {
public:
    ThreadCache() noexcept {
        for (std::size_t size_class = 0; size_class < too_large_to_keep; ++size_class)
            lists_in_use()[size_class].room = blocks_kept(size_class);
    }
    ~ThreadCache() {
        for (FreeList& list : lists_in_use()) {
            while (list.top != nullptr) ::operator delete(list.pop());
            list.room = 0;
        }
    }
};

}  // namespace

void* allocate_block_slow(std::size_t size) {
    const std::size_t size_class = size_class_of(size);
    if (size_class == too_large_to_keep) return ::operator new(size);
    if (!std::exchange(cache_enabled, true)) thread_local ThreadCache cache;
    FreeList& list = lists_in_use()[size_class];
    if (list.top == nullptr) return ::operator new(block_size(size_class));
    unpoison(list.top, size);
    return list.pop();
}

void free_block_slow(void* block, std::size_t size) noexcept {
    const std::size_t size_class = size_class_of(size);
    FreeList& list = lists_in_use()[size_class];
    if (list.room == 0) return ::operator delete(block);
    list.push(block);
    poison(list.top + 1, block_size(size_class) - sizeof(FreeList::Block));
}

void RefCounted::destroy() noexcept { delete this; }

}  // namespace belay::detail
