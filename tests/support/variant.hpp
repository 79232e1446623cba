#pragma once

#include <belay/options.hpp>

#include <cstddef>
#include <iosfwd>
#include <string>
#include <vector>

namespace belay::test {

/// A transport, and one way of using it.
struct Variant {
    std::string name;
    std::string transport;
    Path path = Path::automatic;
    bool memory_windows = true;

    Options options() const;
    /// Whether a lease of pool memory works without the owner's worker.
    bool native() const { return transport != "tcp" && path != Path::checked; }
    /// Whether an RDMA device, and not a processor, performs one-sided operations.
    bool on_device() const { return native() && transport == "verbs"; }
    /// More bytes than the transport can take off our hands while the peer is stalled.
    std::size_t large() const { return std::size_t{transport == "tcp" ? 12U : 1U} << 20; }
};

void PrintTo(const Variant& variant, std::ostream* out);

/// Those that BELAY_TEST_TRANSPORTS lists, or else all that need no device. Exits on an unknown name.
std::vector<Variant> variants();

/// BELAY_TEST_HOST, or else 127.0.0.1.
std::string test_host();

}  // namespace belay::test
