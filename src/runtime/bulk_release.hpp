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

}  // namespace belay::detail
