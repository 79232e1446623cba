#pragma once

#include "support/checks.hpp"

#include <charconv>
#include <cstdlib>

namespace belay::test {

/// The number in an environment variable, if it is set.
inline std::size_t setting(const char* name, std::size_t fallback) {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') return fallback;
    const std::string_view text = value;
    std::size_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error != std::errc() || end != text.end() || number == 0) {
        give_up(std::string(name) + " must be a positive number");
    }
    return number;
}

}  // namespace belay::test
