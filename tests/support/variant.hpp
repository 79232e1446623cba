#pragma once

#include <belay/options.hpp>
#include <belay/testing/options.hpp>

#include <cstddef>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace belay::test {

/// Whether BELAY_TEST_MEMORY is "cuda".
bool testing_gpu_memory();

/// A transport, and one way of using it.
struct Variant {
    std::string name;
    std::string transport;
    Path path = Path::automatic;
    /// Whether an RDMA device moves the bytes. The tests have only emulated ones, which are slow.
    bool rdma = false;
    bool memory_windows = true;
    std::string provider{};
    /// If set, the workers live in a Simulation with these settings, and the seed of BELAY_TEST_SEED.
    std::optional<SimulationOptions> simulation{};
    bool shared_keys = false;
    /// Whether it has several queue pairs, and relaxed ordering.
    bool striped = false;
    /// Whether the device cannot register GPU memory, as Soft-RoCE cannot without a profile.
    bool gpu_unreachable = false;
    /// Whether every device of the machine is a rail.
    bool all_devices = false;

    Options options() const;
    bool simulated() const { return simulation.has_value(); }
    /// What an address starts with. A Simulation has one transport, and no scheme names it.
    std::string scheme() const { return simulated() ? "" : transport + "://"; }
    /// Whether the transport is a module that is loaded on first use.
    bool in_module() const { return transport == "verbs" || on_library(); }
    bool on_library() const { return transport == "ucx" || transport == "ofi"; }
    /// Whether a lease of zeroed() memory is native.
    bool native() const {
        if (simulated()) return simulation->native;
        if (testing_gpu_memory() &&
            ((on_library() && provider != "efa" && provider != "cxi") || gpu_unreachable))
            return false;
        return path == Path::native || (path == Path::automatic && (rdma || transport == "shm"));
    }
    /// Whether that lets it work without the owner's worker, which a library's emulation does need.
    bool spares_owner() const { return native() && (rdma || !on_library()); }
    /// Whether an RDMA device, and not a processor, performs one-sided operations.
    bool on_device() const { return native() && rdma; }
    /// Whether a fence waits for the peer's answer, and may cost the connection if there is none.
    bool fences_by_recall() const { return native() && transport != "shm"; }
    /// Whether it then does for certain, as only the end of the connection stops a library or a shared key.
    bool fence_disconnects() const { return native() && (on_library() || shared_keys); }
    /// Whether a child can use it once its parent has, even if that is over.
    bool works_in_later_children() const { return (transport != "ofi" || !rdma) && !testing_gpu_memory(); }
    /// Whether the owner of memory outlives a peer that goes with native operations in flight.
    bool survives_initiator() const { return transport != "ucx" || rdma || !native(); }
    /// More bytes than the transport can take off our hands while the peer is stalled.
    std::size_t large() const {
        if (transport == "tcp") return std::size_t{12} << 20;
        return std::size_t{on_library() && !rdma && provider.empty() ? 4U : 1U} << 20;
    }
};

void PrintTo(const Variant& variant, std::ostream* out);

/// Those that BELAY_TEST_TRANSPORTS lists, or else all that need no device. Exits on an unknown name.
std::vector<Variant> variants();

/// BELAY_TEST_HOST, or else 127.0.0.1.
std::string test_host();

}  // namespace belay::test
