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

BELAY_RARE inline Error out_of_bounds(const char* what, std::size_t offset, std::size_t size,
                                      std::size_t limit) {
    return failure(Errc::out_of_bounds, "{} bytes at offset {} do not fit in a {} of {} bytes", size, offset,
                   what, limit);
}

inline void check_bounds(const char* what, std::size_t offset, std::size_t size, std::size_t limit) {
    if (!fits(offset, size, limit)) out_of_bounds(what, offset, size, limit).raise();
}

/// The failure of a system call. Running out of memory or descriptors is `out_of_memory`, with the remedy.
BELAY_API Error system_failure(Errc code, std::string_view action, int number = errno);

/// The same for a call that pins memory. Where the locked-memory limit may be the cause, it says so.
BELAY_API Error pinning_failure(std::string_view action, int number);

/// Raises a system_failure() unless `count` more descriptors can be opened: for calls that hide why they
/// fail.
BELAY_API void require_spare_descriptors(std::size_t count, std::string_view action);

/// The message of `error` without the description of its code, to be quoted in another.
BELAY_API std::string cause_of(const Error& error);

}  // namespace belay::detail
