#pragma once

#include "support/secret.hpp"

#include <belay/duration.hpp>

#include <optional>
#include <string>

namespace belay::cli {

struct SendCommand {
    std::string input;
    std::string address;
    SecretSource secret;
    std::optional<Duration> timeout;
};

void run(const SendCommand& command);

}  // namespace belay::cli
