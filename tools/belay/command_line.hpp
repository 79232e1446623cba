#pragma once

#include "check.hpp"
#include "info.hpp"
#include "perf.hpp"
#include "receive.hpp"
#include "send.hpp"

#include <optional>
#include <variant>

namespace belay::cli {

using Command = std::variant<SendCommand, ReceiveCommand, PerfCommand, CheckCommand, InfoCommand>;

/// Gives nothing if it has already answered, as it does for --help and --version.
std::optional<Command> parse_command_line(int argc, char** argv);

}  // namespace belay::cli
