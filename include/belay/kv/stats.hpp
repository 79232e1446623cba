#pragma once

#include <belay/kv/job.hpp>

#include <array>
#include <cstddef>
#include <cstdint>

namespace belay::kv {

/// Times, in buckets that double. They are the real clock's, even in a simulation.
struct Histogram {
    /// The i-th counts the times up to 2^i microseconds that are in no earlier one. The last has all the
    /// rest.
    std::array<std::uint64_t, 32> buckets{};
    Duration total{};  ///< The sum of the times.
};

/// How many have had each outcome.
struct Outcomes {
    /// The count of one outcome.
    std::uint64_t operator[](Outcome outcome) const { return counts.at(static_cast<std::size_t>(outcome)); }

    std::array<std::uint64_t, 7> counts{};  ///< In the order of the enumerators.
};

/// An engine at one moment.
struct Stats {
    std::size_t grants = 0, transfers = 0;  ///< Those that have no outcome yet.
    std::size_t waiting = 0;                ///< Peers' transfers whose grant has yet to be made.
    std::size_t remembered = 0;  ///< Grants that have ended, or were declined before they were made.

    Outcomes grant_outcomes{}, transfer_outcomes{};
    std::uint64_t bytes_read = 0, bytes_written = 0;  ///< By our completed transfers.
    std::uint64_t bytes_served = 0;                   ///< Moved for peers' transfers, either way.
    std::uint64_t early = 0, late = 0;  ///< Peers' transfers that came before their grant, or after its end.

    Histogram transfer_time{};  ///< From the call to the outcome, for completed transfers.
    Histogram grant_time{};     ///< The same, for all grants.
    Histogram fence_time{};     ///< From the end to the outcome, for all that did not complete.
};

}  // namespace belay::kv
