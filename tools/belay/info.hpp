#pragma once

namespace belay::cli {

struct InfoCommand {
    bool json = false;
};

void run(const InfoCommand& command);

}  // namespace belay::cli
