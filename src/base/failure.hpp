#pragma once

#include <belay/error.hpp>

#include "base/bytes.hpp"
#include "base/rare.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

namespace belay::detail {

template <class... Arguments>
[[gnu::cold]] Error failure(Errc code, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    return {code, fmt::format(format, std::forward<Arguments>(arguments)...)};
}

template <class... Arguments>
[[noreturn, gnu::cold]] void raise(Errc code, fmt::format_string<Arguments...> format,
                                   Arguments&&... arguments) {
    failure(code, format, std::forward<Arguments>(arguments)...).raise();
}

BELAY_RARE inline Error out_of_bounds(const char* what, std::size_t offset, std::size_t size,
                                      std::size_t limit) {
    return failure(Errc::out_of_bounds, "{} bytes at offset {} do not fit in a {} of {} bytes", size, offset,
                   what, limit);
}

inline void check_bounds(const char* what, std::size_t offset, std::size_t size, std::size_t limit) {
    if (!fits(offset, size, limit)) out_of_bounds(what, offset, size, limit).raise();
}

/// Describes a failed system call. Running out of memory or descriptors is `out_of_memory`, with the remedy.
BELAY_API Error system_failure(Errc code, std::string_view action, int number = errno);

/// Describes a failed call that pins memory, naming the locked-memory limit if that may be the cause.
/// Memory of a kind that cannot be pinned is `unsupported`.
BELAY_API Error pinning_failure(std::string_view action, int number);

/// Throws unless `count` more descriptors can be opened. Use it before a call that hides why it fails.
BELAY_API void require_spare_descriptors(std::size_t count, std::string_view action);

inline Errc code_of(const Error& error) noexcept { return static_cast<Errc>(error.code().value()); }

/// The error for a call on a handle of this `type` that is empty.
BELAY_RARE inline Error empty_handle(const char* type) {
    return failure(Errc::invalid_argument, "the {} is empty", type);
}

/// Returns the message of `error` without the description of its code.
BELAY_API std::string cause_of(const Error& error);

}  // namespace belay::detail
