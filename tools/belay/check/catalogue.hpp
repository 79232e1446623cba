// The trials, by the rules of docs/guarantees.md. A verdict never depends on timing: a slow host makes a
// trial less searching, or runs out of time, but cannot make it see a violation.
#pragma once

#include "check/side.hpp"

#include <span>
#include <vector>

namespace belay::cli::check {

std::vector<Trial> cancelling_trials();
std::vector<Trial> lease_trials();
std::vector<Trial> data_trials();
std::vector<Trial> failure_trials();
std::vector<Trial> speed_trials();

/// All of those, in the order of the report.
const std::vector<Trial>& all_trials();

struct Untried {
    std::string_view rule, why;
};
std::span<const Untried> untried_rules();

}  // namespace belay::cli::check
