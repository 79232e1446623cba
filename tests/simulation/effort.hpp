#pragma once

#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

namespace belay::test {

inline std::uint64_t number_from_environment(const char* name, std::uint64_t fallback) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoull(text) : fallback;
}

/// As many seeds as the variable says, from BELAY_TEST_SEED on.
inline std::vector<std::uint64_t> seeds(const char* variable, std::uint64_t usual_count) {
    std::vector<std::uint64_t> all(number_from_environment(variable, usual_count));
    std::iota(all.begin(), all.end(), number_from_environment("BELAY_TEST_SEED", 1));
    return all;
}

}  // namespace belay::test
