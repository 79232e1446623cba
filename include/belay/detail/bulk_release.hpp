#pragma once

#include <belay/detail/buffer_state.hpp>

namespace belay::detail {

/// Collects references to one allocation, so that dropping them all takes one atomic operation. Its owner
/// has to finish() it.
class BulkRelease : Immovable {
public:
    bool empty() const noexcept { return memory_ == nullptr; }
    bool is_of(const BufferState& memory) const noexcept { return memory_ == &memory; }

    /// Takes over a reference. It has to be empty, or of that memory.
    void add(BufferState& memory) noexcept {
        memory_ = &memory;
        ++references_;
    }
    void finish() noexcept {
        if (!empty()) std::exchange(memory_, nullptr)->release(std::exchange(references_, 0));
    }

private:
    BufferState* memory_ = nullptr;
    std::size_t references_ = 0;
};

/// Is of the landing block whose messages this thread is dropping. The running loop finishes it in every
/// turn.
BELAY_API extern thread_local constinit BulkRelease dropped_messages;
BELAY_API void release_other_message(BufferState& memory, std::size_t size) noexcept;

/// Releases the reference of a Message of `size` bytes. Small ones that have landed side by side share one
/// atomic operation. Inlined in a shared library, its look at the thread would make callers save registers.
[[gnu::noinline]] inline void release_message(BufferState& memory, std::size_t size) noexcept {
    dropped_messages.is_of(memory) ? dropped_messages.add(memory) : release_other_message(memory, size);
}

}  // namespace belay::detail
