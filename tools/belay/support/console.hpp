// Results go to standard output; errors, warnings and progress to standard error.
#pragma once

#include <string>
#include <string_view>

namespace belay::cli {

/// Makes a line safe for a terminal, although it may hold the words or the file names of a peer.
std::string without_controls(std::string line);

/// Flushes, so that a script at the other end of a pipe sees the line now.
void print_line(std::string_view line);
/// As print_line(), for a remark on work that is worth doing even if nobody reads standard output.
void print_status(std::string_view line);
void print_error(std::string_view cause);
void print_warning(std::string_view concern);

}  // namespace belay::cli
