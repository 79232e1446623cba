#pragma once

#include <array>
#include <string>
#include <string_view>

namespace belay::detail::kv {

/// Names a grant. Knowing it is the permission.
using GrantId = std::array<unsigned char, 16>;

struct Ticket {
    GrantId id;
    std::string address;
};

/// These throw `invalid_argument`, and never quote an id.
GrantId parse_id(std::string_view text);
Ticket parse_ticket(std::string_view text);

/// Returns the address for the tickets of an engine that listens at `listening`.
std::string advertised(std::string_view listening, std::string_view advertise);

}  // namespace belay::detail::kv
