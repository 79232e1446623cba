#pragma once

#include <belay/detail/ref.hpp>

#include "base/fork.hpp"

namespace belay::detail {

/// The state that the copies of a public handle share. When the last copy goes, it calls
/// T::on_handle_dropped(). In a forked child it leaks the T instead, so T needs no check for a fork.
template <class T>
class Handle final : public RefCounted {
public:
    explicit Handle(Ref<T> object) noexcept : object_(std::move(object)) {}

    /// Returns the T behind a public handle's `state`, or null if that is empty.
    static T* get(const Ref<RefCounted>& state) noexcept {
        return state ? static_cast<Handle&>(*state).object_.get() : nullptr;
    }
    /// Returns null in a forked child too.
    static T* get_if_ours(const Ref<RefCounted>& state) noexcept {
        return state && !static_cast<Handle&>(*state).fork_guard_.inherited() ? get(state) : nullptr;
    }

private:
    void destroy() noexcept override {
        if (fork_guard_.inherited()) return;
        object_->on_handle_dropped();
        delete this;
    }

    Ref<T> object_;
    ForkGuard fork_guard_;
};

}  // namespace belay::detail
