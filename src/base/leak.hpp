#pragma once

#include <atomic>

namespace belay::detail {

/// Keeps an object that must never be freed within reach, so that leak checkers know that it is meant.
inline void leak_on_purpose(const void* object) {
    struct Leak {
        const void* object;
        const Leak* earlier;
    };
    static std::atomic<const Leak*> last{nullptr};
    auto* leak = new Leak{object, nullptr};
    leak->earlier = last.exchange(leak);
}

}  // namespace belay::detail
