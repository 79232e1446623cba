// The library logs, and lets go of memory, on any thread. No thread of ours may take the GIL, so what Python
// has to do about it is queued for the next thread that calls in.
#pragma once

#include "gil.hpp"

#include <memory>

namespace belay::python {

/// Something that may only be destroyed with the GIL.
class NeedsGil {
public:
    NeedsGil() = default;
    NeedsGil(const NeedsGil&) = delete;
    NeedsGil& operator=(const NeedsGil&) = delete;
    virtual ~NeedsGil() = default;

    NeedsGil* next = nullptr;
};

/// Has the next sweep() destroy `object`. Any thread may call it.
void destroy_later(NeedsGil* object) noexcept;
/// Destroys what is waiting. That can run any Python code, so never call it from within the library.
void sweep() noexcept;

/// Makes a T whose last owner may be on any thread.
template <class T, class... Arguments>
std::shared_ptr<T> share_without_gil(Arguments&&... arguments) {
    return {new T(std::forward<Arguments>(arguments)...), destroy_later};
}

/// As an object's first member, it sweeps what the other members have let go of.
struct SweepLast {
    SweepLast() = default;
    SweepLast(const SweepLast&) = default;
    SweepLast& operator=(const SweepLast&) = default;
    ~SweepLast() { sweep(); }
};

/// Whether `take_log` has lines to give.
bool log_is_waiting() noexcept;

}  // namespace belay::python
