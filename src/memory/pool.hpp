#pragma once

#include <belay/buffer.hpp>
#include <belay/detail/list.hpp>

#include "base/bytes.hpp"
#include "base/spin_lock.hpp"
#include "memory/huge_pages.hpp"
#include "runtime/loop.hpp"

#include <array>
#include <list>
#include <memory>
#include <mutex>

namespace belay::detail {

/// Blocks of memory in size classes, carved from slabs that a device registers once. A freed block is kept
/// for its class, until the pool would otherwise have to grow. Only the worker's thread allocates. Any thread
/// may free, also after the worker is gone.
class Pool : Immovable {
public:
    struct Closer {
        void operator()(Pool* pool) const noexcept { pool->close(); }
    };
    /// The worker's handle. The pool itself goes with its last block.
    using Handle = std::unique_ptr<Pool, Closer>;
    static Handle make(Loop& loop) { return Handle(new Pool(loop)); }

    enum class Fill { zero, anything };
    /// Throws out_of_memory, or invalid_argument for the alignment.
    Buffer allocate(std::size_t size, Fill fill, std::size_t alignment = cache_line);
    Buffer copy(ConstBytes contents);

    std::size_t bytes_allocated();
    std::size_t bytes_mapped();

private:
    class Block;
    struct Arena;
    using Arenas = std::list<Arena>;
    static constexpr std::size_t class_count = 72;

    explicit Pool(Loop& loop);
    ~Pool();

    Block& take(std::size_t size);
    Block& carve(std::size_t capacity, std::size_t size_class);
    Block* carve_from(Arena& arena, std::size_t capacity, std::size_t size_class);
    Block* carve_from_used_slabs(std::size_t capacity, std::size_t size_class);
    Block* carve_from_free_blocks(std::size_t capacity, std::size_t size_class);
    Arena& find_room(std::size_t capacity, bool exclusive);
    void give_back(Block& block) noexcept;
    Arenas remove_idle(TimePoint idle_before) noexcept;
    void trim();
    void close() noexcept;

    Loop* loop_;  // It is null once the worker is gone.
    Timer trim_timer_{[this] { trim(); }};
    Collapser collapser_;
    ForkGuard fork_guard_;

    SpinLock mutex_;
    std::array<List<Block>, class_count> free_;
    Arenas arenas_;
    Arena* carving_ = nullptr;
    std::size_t bytes_allocated_ = 0;
    std::size_t bytes_mapped_ = 0;
};

}  // namespace belay::detail
