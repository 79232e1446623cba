// Python's values as the library's. A wrong one is a TypeError or a ValueError that names the argument.
//
// Converting can run any Python code, which may close a worker or release a handle. So a binding converts all
// of its arguments first, and only then reaches for its handles.
#pragma once

#include "module.hpp"

#include <belay/lease.hpp>
#include <belay/options.hpp>

#include <fmt/core.h>

#include <array>
#include <cstring>
#include <limits>
#include <span>

namespace belay::python {

/// An argument that may be None.
using Maybe = std::optional<nb::handle>;

template <class... Arguments>
[[noreturn]] void raise_value_error(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    throw nb::value_error(fmt::format(format, std::forward<Arguments>(arguments)...).c_str());
}
[[noreturn]] void raise_wrong_type(std::string_view name, std::string_view expected, nb::handle found);

std::uint64_t natural_up_to(std::uint64_t most, nb::handle value, std::string_view name);
template <class T = std::size_t>
T natural(nb::handle value, std::string_view name) {
    return static_cast<T>(natural_up_to(std::numeric_limits<T>::max(), value, name));
}

/// Reads an iterable or an array of integers, or of rows of `columns` integers.
std::vector<std::size_t> naturals(nb::handle values, std::string_view name, std::size_t columns = 1);
/// As naturals(), for a struct that has only sizes.
template <class Row>
std::vector<Row> rows(nb::handle values, std::string_view name) {
    constexpr std::size_t columns = sizeof(Row) / sizeof(std::size_t);
    const std::vector<std::size_t> cells = naturals(values, name, columns);
    std::vector<Row> all(cells.size() / columns);
    if (!all.empty()) std::memcpy(all.data(), cells.data(), all.size() * sizeof(Row));
    return all;
}

double real(nb::handle value, std::string_view name);
/// Reads seconds. None and infinity mean never.
Duration duration(Maybe seconds, std::string_view name);
/// Returns None for never.
std::optional<double> seconds_of(Duration duration) noexcept;

/// Reads a str as UTF-8, or bytes as they are.
std::string text(nb::handle value, std::string_view name);
/// What a peer has put in `text` need not be UTF-8.
nb::object str_of(std::string_view text);

/// The names of an enumeration's values, from zero on.
template <class Enum>
inline constexpr std::array<std::string_view, 0> names_of{};
template <>
inline constexpr auto names_of<Access> =
    std::to_array<std::string_view>({"read", "write", "read_write", "all"});
template <>
inline constexpr auto names_of<Path> = std::to_array<std::string_view>({"automatic", "checked", "native"});
template <>
inline constexpr auto names_of<Fence> =
    std::to_array<std::string_view>({"owner", "gate", "window", "registration", "shared_key"});
template <>
inline constexpr auto names_of<Effect> = std::to_array<std::string_view>({"none", "unknown"});

std::size_t index_among(std::span<const std::string_view> names, nb::handle value, std::string_view name);
template <class Enum>
Enum choice(nb::handle value, std::string_view name) {
    return static_cast<Enum>(index_among(names_of<Enum>, value, name));
}
template <class Enum>
std::string_view name_of(Enum value) {
    return names_of<Enum>.at(static_cast<std::size_t>(value));
}

/// Reads the tuple (access, lifetime, path).
LeaseOptions lease_options(const nb::tuple& terms);

}  // namespace belay::python
