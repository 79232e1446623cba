#pragma once

#include <belay/options.hpp>

#include "drivers/verbs/route.hpp"

namespace belay::detail::verbs {

/// VerbsOptions for one port: checked, with defaults filled in, and in the device's encodings.
struct Settings {
    /// `extra_receives` are posted besides those that the options ask for.
    /// Throws `unsupported`, naming the option and the limit.
    Settings(const VerbsOptions& options, const Route& route, Duration peer_timeout,
             std::size_t extra_receives = 0, std::size_t queue_pairs = 1);

    /// For a connection that has a heartbeat to say when the peer is lost: the device must not give up
    /// sooner.
    void outlast_outages(const Options& options, const Device& device) noexcept;

    /// How many entries of a completion queue a connection needs.
    std::size_t completions() const noexcept { return (queue_pairs * sends) + receives; }

    std::size_t queue_pairs;
    std::size_t sends, receives;
    std::size_t completion_queue_depth;
    std::size_t scatter_entries;
    ibv_mtu mtu;
    std::uint16_t partition_index;
    std::uint8_t outstanding_reads;
    std::uint8_t ack_timeout, rnr_timer, rnr_retry_count;
};

Duration decode_ack_timeout(unsigned code) noexcept;
Duration decode_rnr_timer(unsigned code) noexcept;
/// `bytes` is a power of two from 256 to 4096.
ibv_mtu encode_mtu(std::size_t bytes) noexcept;

/// Throws `unsupported`: "Options::verbs.NAME is VALUE, but OBSTACLE".
[[noreturn]] void refuse_option(std::string_view name, std::size_t value, std::string_view obstacle);

}  // namespace belay::detail::verbs
