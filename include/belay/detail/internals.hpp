#pragma once

#include <utility>

namespace belay::detail {

/// Gives the library access to the private members of its public handles.
struct Internals {
    template <class Handle>
    static auto& state(Handle& handle) noexcept {
        return handle.state_;
    }
    template <class Handle>
    static auto& bytes(Handle& handle) noexcept {
        return handle.bytes_;
    }
    template <class Handle>
    static auto& buffer(Handle& handle) noexcept {
        return handle.buffer_;
    }
    template <class Handle>
    static auto& attachments(Handle& handle) noexcept {
        return handle.attachments_;
    }
    template <class Handle, class... Arguments>
    static Handle make(Arguments&&... arguments) {
        return Handle(std::forward<Arguments>(arguments)...);
    }
};

}  // namespace belay::detail
