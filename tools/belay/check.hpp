#pragma once

#include "support/secret.hpp"

#include <belay/access.hpp>
#include <belay/duration.hpp>

#include <string>
#include <vector>

namespace belay::cli {

struct CheckCommand {
    std::string address;
    bool listen = false;
    std::vector<std::string> rules;  ///< Empty for all.
    Path path = Path::automatic;
    Duration timeout = std::chrono::seconds(55);
    SecretSource secret;
};

/// Gives the label as the report spells it. It must be that of a trial, or "speed".
std::string parse_rule(const std::string& word);

void run(const CheckCommand& command);

}  // namespace belay::cli
