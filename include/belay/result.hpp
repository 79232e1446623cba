#pragma once

#include <belay/error.hpp>

#include <optional>
#include <type_traits>
#include <utility>

namespace belay {

namespace detail {

struct Nothing {};

template <class T>
using Stored = std::conditional_t<std::is_void_v<T>, Nothing, T>;

// A container claims to be copyable even when its elements are not.
template <class T>
consteval bool copyable() {
    if constexpr (requires { typename T::allocator_type; }) {
        return std::is_copy_constructible_v<T> && copyable<typename T::value_type>();
    } else {
        return std::is_copy_constructible_v<T>;
    }
}

}  // namespace detail

/// A value or an Error, with the interface of `std::expected`. Asking for the one that is absent throws.
template <class T>
class [[nodiscard]] Result {
    using Stored = detail::Stored<T>;

public:
    /// These are std::expected's names.
    using value_type = T;
    using error_type = Error;

    /// A success with a default value, or with none for `void`.
    Result()
        requires std::is_default_constructible_v<Stored>
        : value_(std::in_place) {}
    /// A success.
    Result(Stored&& value) : value_(std::move(value)) {}
    Result(const Stored& value)
        requires std::is_copy_constructible_v<Stored>
        : value_(value) {}
    /// A failure.
    Result(Error error) noexcept
        requires(!std::is_same_v<T, Error>)
        : error_(std::move(error)) {}
    /// A failure, even where T is Error.
    Result(std::nullopt_t /*no_value*/, Error error) noexcept : error_(std::move(error)) {}

    /// Whether it is a success.
    bool has_value() const noexcept { return value_.has_value(); }
    explicit operator bool() const noexcept { return has_value(); }

    /// The value: moved out of a temporary or if it cannot be copied, and copied otherwise.
    /// Errors: throws the failure, as Error::raise() does.
    T value() && { return static_cast<T>(std::move(stored(*this))); }
    T value() const& { return static_cast<T>(stored(*this)); }
    T value() & {
        if constexpr (detail::copyable<Stored>()) {
            return std::as_const(*this).value();
        } else {
            return std::move(*this).value();
        }
    }

    /// The value of a success, and otherwise `fallback`.
    template <class Fallback>
    T value_or(Fallback&& fallback) const& {
        return has_value() ? value() : static_cast<T>(std::forward<Fallback>(fallback));
    }
    template <class Fallback>
    T value_or(Fallback&& fallback) && {
        return has_value() ? std::move(*this).value() : static_cast<T>(std::forward<Fallback>(fallback));
    }

    /// The value in place, which lasts only as long as this Result.
    /// Errors: those of value(). Unlike std::expected's, these are checked.
    std::add_lvalue_reference_t<T> operator*() {
        return static_cast<std::add_lvalue_reference_t<T>>(stored(*this));
    }
    std::add_lvalue_reference_t<const T> operator*() const {
        return static_cast<std::add_lvalue_reference_t<const T>>(stored(*this));
    }
    T* operator->() { return std::addressof(stored(*this)); }
    const T* operator->() const { return std::addressof(stored(*this)); }

    /// The failure.
    /// Errors: invalid_argument for a success.
    const Error& error() const {
        if (has_value()) detail::raise(Errc::invalid_argument, "error() was called on a successful Result");
        return error_;
    }

private:
    static auto& stored(auto& self) {
        if (!self.value_.has_value()) self.error_.raise();
        return *self.value_;
    }

    std::optional<Stored> value_;
    Error error_;
};

}  // namespace belay
