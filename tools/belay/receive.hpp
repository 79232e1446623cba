#pragma once

#include "support/secret.hpp"

#include <string>

namespace belay::cli {

struct ReceiveCommand {
    std::string address;
    std::string output;
    SecretSource secret;
};

void run(const ReceiveCommand& command);

}  // namespace belay::cli
