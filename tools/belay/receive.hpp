#pragma once

#include "support/secret.hpp"

#include <belay/duration.hpp>

#include <optional>
#include <string>

namespace belay::cli {

struct ReceiveCommand {
    std::string address;
    std::string output;
    SecretSource secret;
    std::optional<Duration> timeout;
    bool preserve_permissions = false;
};

void run(const ReceiveCommand& command);

}  // namespace belay::cli
