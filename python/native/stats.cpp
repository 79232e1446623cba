#include "stats.hpp"

#include <array>

namespace belay::python {

nb::dict dict_of(const Counters& stats) {
    nb::dict figures;
    BELAY_FIGURE(messages_sent);
    BELAY_FIGURE(messages_received);
    BELAY_FIGURE(bytes_sent);
    BELAY_FIGURE(bytes_received);
    BELAY_FIGURE(writes);
    BELAY_FIGURE(reads);
    BELAY_FIGURE(atomics);
    BELAY_FIGURE(bytes_written);
    BELAY_FIGURE(bytes_read);
    BELAY_FIGURE(credit_stalls);
    BELAY_FIGURE(failed);
    BELAY_FIGURE(cancelled);
    BELAY_FIGURE(abandoned);
    BELAY_FIGURE(forced_fences);
    BELAY_FIGURE(bytes_written_by_peer);
    BELAY_FIGURE(bytes_read_by_peer);
    BELAY_FIGURE(atomics_by_peer);
    return figures;
}

nb::dict dict_of(const ConnectionStats& stats) {
    nb::dict figures;
    BELAY_FIGURE(operations_in_flight);
    BELAY_FIGURE(operations_abandoned);
    BELAY_FIGURE(leases);
    BELAY_FIGURE(bytes_held);
    BELAY_FIGURE(bytes_for_peer);
    figures["totals"] = dict_of(stats.totals);
    return figures;
}

nb::dict dict_of(const RailStats& stats) {
    constexpr std::array states{"down", "up", "failing_over"};
    nb::dict figures;
    BELAY_FIGURE(device);
    BELAY_FIGURE(peer_device);
    figures["state"] = states.at(static_cast<std::size_t>(stats.state));
    BELAY_FIGURE(bytes_written);
    BELAY_FIGURE(bytes_read);
    BELAY_FIGURE(bytes_sent);
    BELAY_FIGURE(bytes_repeated);
    BELAY_FIGURE(failures);
    return figures;
}

nb::dict dict_of(const Stats& stats) {
    nb::dict figures;
    BELAY_FIGURE(connections);
    BELAY_FIGURE(operations_in_flight);
    BELAY_FIGURE(operations_abandoned);
    BELAY_FIGURE(leases);
    BELAY_FIGURE(bytes_allocated);
    BELAY_FIGURE(bytes_held);
    BELAY_FIGURE(bytes_mapped);
    BELAY_FIGURE(bytes_for_peers);
    BELAY_FIGURE(unhandled_exceptions);
    figures["totals"] = dict_of(stats.totals);
    return figures;
}

}  // namespace belay::python
