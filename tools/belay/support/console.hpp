// Results go to standard output; errors and progress to standard error.
#pragma once

#include <belay/listener.hpp>

#include <string_view>

namespace belay::cli {

/// What a listener's first line starts with. The rest of the line is its address.
constexpr std::string_view listening_prefix = "listening on ";

/// Flushes, so that a script at the other end of a pipe sees the line now.
void print_line(std::string_view line);
void print_error(std::string_view cause);
void announce(const Listener& listener);

}  // namespace belay::cli
