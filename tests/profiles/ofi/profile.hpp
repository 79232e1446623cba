// A library that adds the providers "efa" and "cxi" to libfabric, for a process that preloads or links it.
// They demand and refuse what the real ones do, and a thread stands in for each device. It shows logic, never
// speed.
//
// Comments cite libfabric's sources, at 2.6 unless they name another version.
#pragma once

#include <atomic>
#include <cstddef>

namespace belay::test::profile {

/// What a test may change, and what it may count.
struct Controls {
    enum class Rdma { none, reads, reads_and_writes };

    /// What the device of an EFA endpoint performs, as of its opening. The first devices do no writes.
    std::atomic<Rdma> efa_rdma = Rdma::reads_and_writes;
    /// Has EFA's device hold each write that it has acknowledged, until a read or a message follows it.
    std::atomic<bool> efa_places_late = false;
    /// Has the next EFA endpoint that is polled meet an error that belongs to no operation.
    std::atomic<bool> efa_has_error = false;
    /// Puts a Slingshot device in sysfs.
    std::atomic<bool> shows_device = false;
    /// Leaves the providers out, as from a libfabric that was built without them.
    std::atomic<bool> hides_providers = false;

    std::atomic<std::size_t> endpoints = 0;  ///< Those that are open.
    std::atomic<std::size_t> emulated_requests = 0;
    std::atomic<std::size_t> refused_requests = 0;
};

Controls& controls();

}  // namespace belay::test::profile
