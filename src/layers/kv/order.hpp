// What a transfer asks of the grant's engine, as the body of an RPC call. docs/wire.md has the format.
#pragma once

#include "base/bytes.hpp"
#include "layers/kv/layout.hpp"
#include "layers/kv/ticket.hpp"

namespace belay::detail::kv {

constexpr std::string_view move_method = "belay.kv.1/move";
constexpr std::string_view decline_method = "belay.kv.1/decline";  ///< Its body is a GrantId.

constexpr std::size_t max_tensors = 65536;

/// The application codes of a call that found its grant over.
constexpr std::uint32_t grant_revoked = 1, grant_expired = 2;

/// The caller lends its blocks of some of the tensors, each as one packed region. The grant's engine moves
/// the bytes, so no peer ever gets a key to its memory, and a revoke waits for nobody.
struct Order {
    GrantId id{};
    bool writes = false;  ///< To the grant's blocks.
    bool claims = false;
    bool all_tensors = false;
    std::size_t blocks = 0;
    std::optional<std::vector<std::size_t>> positions{};
    std::optional<Part> part{};  ///< Of the grant's blocks.
    std::size_t first_tensor = 0;
    /// One for each tensor of the transfer, so that a mismatch is found before any call moves anything.
    std::vector<View> views{};
    std::size_t first_lent = 0;  ///< The view of this call's first region.
};

std::vector<std::uint64_t> encode(const Order& order);
/// Both throw `protocol_error`. An order can be far larger than its body, so only a live grant's is decoded.
GrantId grant_named_by(ConstBytes body);
Order decode_order(ConstBytes body);

/// The same for all the calls of a transfer, and for any that repeats it.
std::size_t fingerprint_of_target(const Order& order);

}  // namespace belay::detail::kv
