#pragma once

#include <belay/detail/ref.hpp>

#include <atomic>
#include <cassert>
#include <cstddef>

namespace belay::detail {

class Storage;

/// The shared state that a Buffer keeps alive. It is a Storage, or an extra owner on top of one.
class BELAY_API BufferState : Immovable {
public:
    void retain(std::size_t count = 1) noexcept { references_.fetch_add(count, std::memory_order_relaxed); }
    void release(std::size_t count = 1) noexcept {
        const std::size_t before = references_.fetch_sub(count, std::memory_order_acq_rel);
        assert(before >= count && "a Buffer was destroyed twice: see 'g++ 12 and coroutines' in the manual");
        if (before == count) dispose();
    }
    Storage& storage() const noexcept { return *storage_; }
    /// Whether the last release destroys an owner, and so runs the user's code.
    bool has_owner() const noexcept { return has_owner_; }
    /// Whether it is a block of messages that a peer put there, one after another.
    bool has_landed() const noexcept { return has_landed_; }

protected:
    BufferState(Storage& storage, bool has_owner) noexcept : storage_(&storage), has_owner_(has_owner) {}
    ~BufferState() = default;
    virtual void dispose() noexcept = 0;
    void mark_landed() noexcept { has_landed_ = true; }

private:
    std::atomic<std::size_t> references_{0};
    Storage* storage_;
    bool has_owner_;
    bool has_landed_ = false;
};

/// Releases the reference of a Message of `size` bytes. Within a loop's turn, those of neighbours that have
/// landed share one atomic operation.
BELAY_API void release_message(BufferState& memory, std::size_t size) noexcept;

}  // namespace belay::detail
