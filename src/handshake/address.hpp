#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace belay::detail {

/// "[SCHEME://]HOST:PORT", with BELAY_TRANSPORT standing in for a missing scheme.
struct Address {
    /// Throws `invalid_argument`, and says what is wrong.
    static Address parse(std::string_view text);
    /// Returns nothing if BELAY_TRANSPORT leaves the choice open. Throws as parse() does.
    static std::string transport_from_environment();

    std::string transport;  ///< If this is empty, the best one is chosen.
    bool has_scheme = false;
    std::string host;
    std::uint16_t port = 0;
};

}  // namespace belay::detail
