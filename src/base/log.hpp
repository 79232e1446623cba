// Log only on slow paths. A line names the peer or listener that it is about, and holds no secret or token.
#pragma once

#include <belay/log.hpp>

#include <fmt/core.h>

namespace belay::detail {

BELAY_API void write_log(LogLevel level, fmt::string_view format, fmt::format_args arguments) noexcept;

/// Whatever a peer put in the arguments is made printable.
template <class... Arguments>
[[gnu::cold]] void log(LogLevel level, fmt::format_string<const Arguments&...> format,
                       const Arguments&... arguments) noexcept {
    write_log(level, format, fmt::make_format_args(arguments...));
}

}  // namespace belay::detail
