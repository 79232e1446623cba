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
    /// Whether a peer puts messages into it, one after another.
    bool is_landing_block() const noexcept { return is_landing_block_; }

protected:
    BufferState(Storage& storage, bool has_owner) noexcept : storage_(&storage), has_owner_(has_owner) {}
    ~BufferState() = default;
    virtual void dispose() noexcept = 0;
    void mark_as_landing_block() noexcept { is_landing_block_ = true; }

private:
    std::atomic<std::size_t> references_{0};
    Storage* storage_;
    bool has_owner_;
    bool is_landing_block_ = false;
};

}  // namespace belay::detail
