#include <belay/detail/recycler.hpp>
#include <belay/detail/ref.hpp>

#include "base/bytes.hpp"
#include "base/poison.hpp"

#include <array>
#include <bit>
#include <new>

namespace belay::detail {

namespace {

// Blocks come in powers of two, and each size keeps a bounded number of bytes.
constexpr std::size_t smallest_block = 32;
constexpr std::size_t largest_block = mebibyte;
constexpr std::size_t kept_per_size = 4 * mebibyte;

struct FreeBlock {
    FreeBlock* next;
};

struct Shelf {
    FreeBlock* top;
    std::size_t room;
};

using Shelves = std::array<Shelf, std::bit_width(largest_block)>;
[[gnu::tls_model("initial-exec")]] thread_local constinit Shelves* shelves = nullptr;
thread_local constinit bool thread_ended = false;

unsigned order_of(std::size_t size) noexcept {
    return static_cast<unsigned>(std::bit_width((size - (size != 0 ? 1 : 0)) | (smallest_block - 1)));
}

class ThreadCache : Pinned {
public:
    ThreadCache() noexcept {
        for (std::size_t order = 0; order < shelves_.size(); ++order) {
            shelves_[order] = {nullptr, kept_per_size >> order};
        }
        shelves = &shelves_;
    }
    ~ThreadCache() {
        shelves = nullptr;
        thread_ended = true;
        for (Shelf& shelf : shelves_) {
            while (FreeBlock* block = shelf.top) {
                shelf.top = block->next;
                ::operator delete(block);
            }
        }
    }

private:
    Shelves shelves_{};
};

[[gnu::noinline]] void* take_from_heap(std::size_t size) {
    if (size > largest_block) return ::operator new(size);
    if (!thread_ended) {
        thread_local ThreadCache cache;
    }
    return ::operator new(std::size_t{1} << order_of(size));
}

}  // namespace

void* take_block(std::size_t size) {
    if (size > largest_block || shelves == nullptr) return take_from_heap(size);
    Shelf& shelf = (*shelves)[order_of(size)];
    FreeBlock* block = shelf.top;
    if (block == nullptr) return take_from_heap(size);
    shelf.top = block->next;
    ++shelf.room;
    unpoison(block, size);
    return block;
}

void give_block(void* block, std::size_t size) noexcept {
    if (size > largest_block || shelves == nullptr) return ::operator delete(block);
    const unsigned order = order_of(size);
    Shelf& shelf = (*shelves)[order];
    if (shelf.room == 0) return ::operator delete(block);
    --shelf.room;
    shelf.top = new (block) FreeBlock{shelf.top};
    poison(shelf.top + 1, (std::size_t{1} << order) - sizeof(FreeBlock));
}

void RefCounted::destroy() noexcept { delete this; }

}  // namespace belay::detail
