#pragma once

#include "support/secret.hpp"

#include <string>

namespace belay::cli {

struct SendCommand {
    std::string file;
    std::string address;
    SecretSource secret;
};

void run(const SendCommand& command);

}  // namespace belay::cli
