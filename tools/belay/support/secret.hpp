// The secret that peers must share. It is never a word of the command line, which other users can see.
#pragma once

#include "support/descriptor.hpp"

#include <optional>
#include <string>

namespace belay::cli {

struct SecretSource {
    std::optional<std::string> file;
    int descriptor = -1;  ///< One that a parent filled with share_secret().
};

/// From `source`, or else from BELAY_SECRET. Empty if there is none.
std::string read_secret(const SecretSource& source);

/// A nameless file that holds exactly `secret`, for a child process to inherit.
Descriptor share_secret(const std::string& secret);

}  // namespace belay::cli
