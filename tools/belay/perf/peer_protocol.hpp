// Both sides of what `belay perf` asks of its peer. One-sided operations on host memory need nothing here, as
// the peer's library serves request_region() by itself.
#pragma once

#include <belay/belay.hpp>

#include <cstdint>

namespace belay::cli {

/// What a message's tag asks the peer to do with it.
namespace request {
constexpr Tag discard{0}, echo{1}, count_allocations{2}, gpu_region{3};
}  // namespace request

/// Checks that the other end speaks this protocol. Both ends begin with it.
Task<> greet(Connection peer);

/// The peer's heap_allocations(), once it has taken every message sent so far.
Task<std::uint64_t> peer_allocations(Connection peer);

/// As Connection::request_region(), for memory on the peer's first GPU.
Task<RemoteRegion> request_gpu_region(Connection peer, std::size_t size, Path path);

/// Answers one client until its connection ends, and throws why it did.
Task<> answer_requests(Connection client);

/// Answers clients for as long as the listener lasts. One that fails does not disturb the others.
Task<> serve_clients(Worker& worker, Listener listener);

}  // namespace belay::cli
