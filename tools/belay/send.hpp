#pragma once

#include <string>

namespace belay::cli {

struct SendCommand {
    std::string file;
    std::string address;
};

void run(const SendCommand& command);

}  // namespace belay::cli
