#pragma once

#include <string>

namespace belay::cli {

struct ReceiveCommand {
    std::string address;
    std::string output;
};

void run(const ReceiveCommand& command);

}  // namespace belay::cli
