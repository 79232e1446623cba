#include "support/console.hpp"

#include "support/failure.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <string>

namespace belay::cli {
namespace {

bool put_line(std::string_view line) {
    return std::fputs(fmt::format("{}\n", line).c_str(), stdout) != EOF && std::fflush(stdout) != EOF;
}

}  // namespace

std::string without_controls(std::string line) {
    std::ranges::replace_if(line, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, '?');
    return line;
}

void print_line(std::string_view line) {
    if (!put_line(line)) throw_errno(ExitCode::file, "write to", "standard output");
}

void print_status(std::string_view line) {
    if (put_line(line) || errno == EBADF || errno == EPIPE) return;
    throw_errno(ExitCode::file, "write to", "standard output");
}

void print_error(std::string_view cause) {
    std::fputs(fmt::format("belay: {}\n", without_controls(std::string(cause))).c_str(), stderr);
}

void print_warning(std::string_view concern) { print_error(fmt::format("warning: {}", concern)); }

}  // namespace belay::cli
