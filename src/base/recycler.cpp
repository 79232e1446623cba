#include <belay/detail/recycler.hpp>
#include <belay/detail/ref.hpp>

#include "base/bytes.hpp"
#include "base/poison.hpp"

namespace belay::detail {

[[gnu::tls_model("initial-exec")]] thread_local constinit BlockShelves block_shelves{};

namespace {

constexpr std::size_t kept_per_size = 4 * mebibyte;
constexpr std::size_t too_large_to_keep = BlockShelves().size() - 1;

#ifdef BELAY_ADDRESS_SANITIZER
// Inline code may have been compiled without the sanitizer, so its shelves stay shut and blocks pass here.
thread_local constinit BlockShelves poisoned_shelves{};
BlockShelves& shelves_in_use() noexcept { return poisoned_shelves; }
#else
BlockShelves& shelves_in_use() noexcept { return block_shelves; }
#endif

thread_local constinit bool shelves_opened = false;

/// Keeps the shelves open until the thread ends.
class Shelving : Pinned {
public:
    Shelving() noexcept {
        for (std::size_t order = 0; order < too_large_to_keep; ++order) {
            shelves_in_use()[order].room = kept_per_size >> order;
        }
    }
    ~Shelving() {
        for (BlockShelf& shelf : shelves_in_use()) {
            while (shelf.top != nullptr) ::operator delete(shelf.take());
            shelf.room = 0;
        }
    }
};

}  // namespace

void* take_unshelved_block(std::size_t size) {
    const std::size_t order = shelf_for(size);
    if (order == too_large_to_keep) return ::operator new(size);
    if (!std::exchange(shelves_opened, true)) {
        thread_local Shelving shelving;
    }
    BlockShelf& shelf = shelves_in_use()[order];
    if (shelf.top == nullptr) return ::operator new(std::size_t{1} << order);
    unpoison(shelf.top, size);
    return shelf.take();
}

void give_unshelved_block(void* block, std::size_t size) noexcept {
    const std::size_t order = shelf_for(size);
    BlockShelf& shelf = shelves_in_use()[order];
    if (shelf.room == 0) return ::operator delete(block);
    shelf.give(block);
    poison(shelf.top + 1, (std::size_t{1} << order) - sizeof(BlockShelf::Block));
}

void RefCounted::destroy() noexcept { delete this; }

}  // namespace belay::detail
