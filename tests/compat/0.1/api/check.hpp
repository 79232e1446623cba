// How the other files state what a program may rely on.
//
// Calls are checked as expressions, and aggregates from their first field on. A later version is thus free to
// add overloads, default arguments, enumerators and fields, provided that it adds them at the end.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <source_location>
#include <type_traits>
#include <utility>

// The expression has this type, and links. Functions that use these macros are linked but never called.
#define GIVES(expression, ...)                                        \
    static_assert(std::is_same_v<decltype(expression), __VA_ARGS__>); \
    static_cast<void>(expression)
#define GIVES_NOEXCEPT(expression, ...)  \
    static_assert(noexcept(expression)); \
    GIVES(expression, __VA_ARGS__)

#define CHECK(...) api::check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)

namespace api {

using Place = std::source_location;

inline void check(bool holds, const char* claim, Place place = Place::current()) {
    if (holds) return;
    std::fprintf(stderr, "%s:%u: this held in 0.1, and no longer does: %s\n", place.file_name(), place.line(),
                 claim);
    std::exit(EXIT_FAILURE);
}

/// An argument of type T, for a call that never runs.
template <class T>
T some() noexcept {
    std::abort();
}

template <class T>
concept Movable = std::is_nothrow_move_constructible_v<T> && std::is_nothrow_move_assignable_v<T> &&
                  std::is_nothrow_destructible_v<T>;
template <class T>
concept Copyable =
    Movable<T> && std::is_nothrow_copy_constructible_v<T> && std::is_nothrow_copy_assignable_v<T>;

/// Links the special members of a handle, and checks that it starts empty.
template <Movable T>
void handle(Place place = Place::current()) {
    static_assert(std::is_nothrow_default_constructible_v<T> &&
                  std::is_nothrow_constructible_v<bool, const T&>);
    T first = {};
    T second(std::move(first));
    first = std::move(second);
    check(!first, "a default handle is empty", place);
}

template <Copyable T>
void shared_handle(Place place = Place::current()) {
    handle<T>(place);
    T first;
    T second(first);
    first = second;
}

template <class Enum>
consteval bool numbered_from(int next, std::initializer_list<Enum> enumerators) {
    for (const Enum enumerator : enumerators) {
        if (static_cast<int>(enumerator) != next++) return false;
    }
    return std::is_same_v<std::underlying_type_t<Enum>, int>;
}

template <class Type, class Struct>
struct Field {
    Type Struct::* member;
    Place place;
};

/// A field of this type, which is `initial` by default.
template <class Type, class Struct>
Field<Type, Struct> field(Type Struct::* member, const std::type_identity_t<Type>& initial,
                          Place place = Place::current()) {
    check(Struct{}.*member == initial, "the field has this default", place);
    return {member, place};
}

/// A field of this type, which is zero or empty by default. A nested struct has an entry of its own.
template <class Type, class Struct>
Field<Type, Struct> field(Type Struct::* member, Place place = Place::current()) {
    const Struct object{};
    const Type& value = object.*member;
    if constexpr (requires { std::tuple_size<Type>::value; }) {
        check(value == Type{}, "the field is zeros by default", place);
    } else if constexpr (requires { value.empty(); }) {
        check(value.empty(), "the field is empty by default", place);
    } else if constexpr (std::is_constructible_v<bool, Type>) {
        check(!static_cast<bool>(value), "the field is zero or unset by default", place);
    } else if constexpr (std::equality_comparable<Type>) {
        check(value == Type{}, "the field is zero by default", place);
    }
    return {member, place};
}

/// The struct is an aggregate that starts with these fields, in this order, with none between them.
template <class Struct, class... Types>
void aggregate(Field<Types, Struct>... fields) {
    static_assert(std::is_aggregate_v<Struct> && std::copyable<Struct>);
    const Struct object{Types{}...};
    std::size_t end = 0;
    const auto follows = [&]<class Type>(Field<Type, Struct> next) {
        const std::size_t offset =
            reinterpret_cast<const char*>(&(object.*next.member)) - reinterpret_cast<const char*>(&object);
        check(offset >= end && offset - end < alignof(Type), "the field is in this position", next.place);
        end = offset + sizeof(Type);
    };
    (follows(fields), ...);
}

void check_core();
void check_behaviour();
void check_layers();
void check_verbs();
void check_fabric();

}  // namespace api
