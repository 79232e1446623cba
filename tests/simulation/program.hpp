#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace belay::test {

/// With several, each worker has two to four, which go dark, go down, die and return.
enum class Rails { one, several };

struct ProgramReport {
    std::uint64_t operations = 0;
    std::uint64_t fingerprint = 0;
    std::map<std::string, std::uint64_t> outcomes;  ///< Of operations and faults, by kind.
};

/// Has a few workers make random calls amid random faults, and checks all of it against the model.
/// The seed also chooses the mode, the limits and how harsh the faults are.
ProgramReport run_random_program(std::uint64_t seed, Rails rails = Rails::one);

}  // namespace belay::test
