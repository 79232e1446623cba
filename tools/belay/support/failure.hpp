#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace belay::cli {

/// Scripts depend on these numbers; --help and docs/command.md list them.
enum class ExitCode {
    other = 1,
    usage = 2,
    file = 3,
    no_connection = 4,
    peer = 5,
    corrupt = 6,
    broken_guarantee = 7,
    interrupted = 128,  ///< Plus the number of the signal.
};

/// Why the command stops.
class Failure : public std::runtime_error {
public:
    Failure(ExitCode code, const std::string& cause) : std::runtime_error(cause), code_(code) {}

    ExitCode code() const noexcept { return code_; }

private:
    ExitCode code_;
};

/// Throws "cannot ACTION SUBJECT: " and what errno says.
[[noreturn]] void throw_errno(ExitCode code, std::string_view action, std::string_view subject);

/// The exception that is being handled, whatever its type.
Failure current_failure();

}  // namespace belay::cli
