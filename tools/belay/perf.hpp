#pragma once

#include "perf/measurement.hpp"
#include "perf/names.hpp"
#include "support/secret.hpp"

#include <belay/options.hpp>

#include <cstddef>
#include <string>
#include <vector>

namespace belay::cli {

struct PerfCommand {
    std::string address;  ///< Empty to start a peer on this machine, at `host`.
    std::string host = "127.0.0.1";
    bool listen = false;
    std::vector<std::string> transports;
    std::vector<Verb> verbs;  ///< Empty for all that the memory has.
    std::vector<std::size_t> sizes = {8, 4 << 10, 64 << 10, 1 << 20};
    Method method;
    Polling polling = Polling::adaptive;
    bool json = false;
    SecretSource secret;
};

void run(const PerfCommand& command);

}  // namespace belay::cli
