#pragma once

#include <belay/detail/export.hpp>

#include <cassert>
#include <concepts>
#include <cstddef>
#include <utility>

namespace belay::detail {

/// A base for objects that live at one address and are never copied.
class BELAY_API Immovable {
public:
    Immovable() = default;
    Immovable(const Immovable&) = delete;
    Immovable& operator=(const Immovable&) = delete;

protected:
    ~Immovable() = default;
};

/// An object shared within one thread, so its count needs no atomics.
class BELAY_API RefCounted {
public:
    RefCounted() = default;
    RefCounted(const RefCounted&) = delete;
    RefCounted& operator=(const RefCounted&) = delete;

    std::size_t references() const noexcept { return references_; }
    void retain() noexcept { ++references_; }
    [[gnu::always_inline]] void release() noexcept {
        assert(references_ > 0 && "a handle was destroyed twice: see 'g++ 12 and coroutines' in the manual");
        if (--references_ == 0) destroy();
    }

protected:
    virtual ~RefCounted() = default;
    /// Deletes the object. A final class can override this to save the indirect call of its destructor.
    virtual void destroy() noexcept;

private:
    std::size_t references_ = 0;
};

/// Owns one reference to anything with retain() and release().
template <class T>
class Ref {
public:
    Ref() noexcept = default;
    explicit Ref(T* object) noexcept : object_(object) {
        if (object_ != nullptr) object_->retain();
    }
    Ref(const Ref& other) noexcept : Ref(other.object_) {}
    Ref(Ref&& other) noexcept : object_(other.leak()) {}
    template <std::derived_from<T> Derived>
    Ref(Ref<Derived> other) noexcept : object_(other.leak()) {}
    Ref& operator=(Ref other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }
    [[gnu::always_inline]] ~Ref() {
        if (object_ != nullptr) object_->release();
    }

    explicit operator bool() const noexcept { return object_ != nullptr; }
    T* get() const noexcept { return object_; }
    T& operator*() const noexcept { return *object_; }
    T* operator->() const noexcept { return object_; }

    /// Takes over a reference that was retained already.
    static Ref adopt(T* object) noexcept {
        Ref adopted;
        adopted.object_ = object;
        return adopted;
    }
    /// Gives up the reference without releasing it.
    T* leak() noexcept { return std::exchange(object_, nullptr); }

private:
    T* object_ = nullptr;
};

template <class T, class... Arguments>
Ref<T> make_ref(Arguments&&... arguments) {
    return Ref<T>(new T(std::forward<Arguments>(arguments)...));
}

}  // namespace belay::detail
