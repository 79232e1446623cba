#include <belay/detail/recycler.hpp>
#include <belay/detail/ref.hpp>

#include "base/bytes.hpp"
#include "base/poison.hpp"

namespace belay::detail {

[[gnu::tls_model("initial-exec")]] thread_local constinit BlockShelves block_shelves{};

namespace {

constexpr std::size_t too_large_to_keep = BlockShelves().size() - 1;

constexpr std::size_t block_size(std::size_t shelf) noexcept {
    return shelf < stepped_shelves ? (shelf + 1) * block_step
                                   : (stepped_shelves * block_step) << (shelf + 1 - stepped_shelves);
}
static_assert(block_size(too_large_to_keep - 1) == mebibyte && shelf_for(mebibyte) == too_large_to_keep - 1);

// The small ones are operations, of which tens of thousands may be in flight.
constexpr std::size_t blocks_kept(std::size_t shelf) noexcept {
    return shelf < stepped_shelves ? 32768 : 4 * mebibyte / block_size(shelf);
}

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
        for (std::size_t index = 0; index < too_large_to_keep; ++index) {
            shelves_in_use()[index].room = blocks_kept(index);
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
    const std::size_t index = shelf_for(size);
    if (index == too_large_to_keep) return ::operator new(size);
    if (!std::exchange(shelves_opened, true)) {
        thread_local Shelving shelving;
    }
    BlockShelf& shelf = shelves_in_use()[index];
    if (shelf.top == nullptr) return ::operator new(block_size(index));
    unpoison(shelf.top, size);
    return shelf.take();
}

void give_unshelved_block(void* block, std::size_t size) noexcept {
    const std::size_t index = shelf_for(size);
    BlockShelf& shelf = shelves_in_use()[index];
    if (shelf.room == 0) return ::operator delete(block);
    shelf.give(block);
    poison(shelf.top + 1, block_size(index) - sizeof(BlockShelf::Block));
}

void RefCounted::destroy() noexcept { delete this; }

}  // namespace belay::detail
