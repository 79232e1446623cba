#pragma once

#include "support/setting.hpp"

#include <cstdint>
#include <numeric>
#include <vector>

namespace belay::test {

/// As many seeds as the variable says, from BELAY_TEST_SEED on.
inline std::vector<std::uint64_t> seeds(const char* variable, std::uint64_t usual_count) {
    std::vector<std::uint64_t> all(setting(variable, usual_count));
    std::iota(all.begin(), all.end(), setting("BELAY_TEST_SEED", 1));
    return all;
}

}  // namespace belay::test
