#pragma once

#include <belay/listener.hpp>

#include <string>
#include <string_view>

namespace belay::cli {

/// What a listener's first line starts with. The rest of the line is its address.
constexpr std::string_view listening_prefix = "listening on ";

/// Prints that line, after a warning if other hosts can connect and there is no `secret` to keep them out.
void announce(const Listener& listener, const std::string& secret);

}  // namespace belay::cli
