// Both sides of what `belay perf` asks of its peer. It is all about messages: one-sided operations go to
// memory from request_region(), which the peer's library serves by itself.
#pragma once

#include <belay/belay.hpp>

#include <cstdint>

namespace belay::cli {

/// What a message's tag asks the peer to do with it.
namespace request {
constexpr Tag discard{0}, echo{1}, count_allocations{2};
}  // namespace request

/// Checks that the other end speaks this protocol. Both ends begin with it.
Task<> greet(Connection peer);

/// The peer's heap_allocations(), once it has taken every message sent so far.
Task<std::uint64_t> peer_allocations(Connection peer);

/// Answers one client until its connection ends, and throws why it did.
Task<> answer_requests(Connection client);

/// Answers clients for as long as the listener lasts. One that fails does not disturb the others.
Task<> serve_clients(Worker& worker, Listener listener);

}  // namespace belay::cli
