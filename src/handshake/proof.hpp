#pragma once

#include "handshake/conversation.hpp"

#include <string_view>

namespace belay::detail {

enum class Role : std::uint8_t { client = 1, server };

/// Shows that `prover` holds `secret`. It is of no use in any other handshake, or to the other role.
Blob make_proof(std::string_view secret, Role prover, const Hello& client, const Hello& server);
/// Takes the same time wherever they differ.
bool same_proof(ConstBytes received, ConstBytes expected) noexcept;

}  // namespace belay::detail
