#include "drivers/verbs/settings.hpp"

#include "base/failure.hpp"

#include <algorithm>
#include <bit>

namespace belay::detail::verbs {

namespace {

using namespace std::chrono_literals;

// Enough for a hundred connections with the defaults.
constexpr std::size_t usual_completion_queue_depth = 16383;
constexpr std::size_t usual_scatter_entries = 4;
constexpr std::size_t usual_outstanding_reads = 16;
constexpr unsigned longest_ack_timeout = 31;
// 17 s. A packet that is lost at the end of a burst holds its connection up for this long.
constexpr unsigned longest_derived_ack_timeout = 22;
constexpr unsigned rnr_timer_codes = 32;

std::size_t within(const Device& device, std::string_view name, std::optional<std::size_t> wanted,
                   std::size_t limit, std::size_t usual = 0) {
    if (wanted > limit)
        refuse_option(name, *wanted, fmt::format("{} allows at most {}", device.name(), limit));
    return wanted.value_or(std::min(usual, limit));
}

std::uint8_t encode_ack_timeout(Duration least, unsigned longest) noexcept {
    std::uint8_t code = 1;  // Zero would mean never to retransmit.
    while (code < longest && decode_ack_timeout(code) < least) ++code;
    return code;
}

std::uint8_t ack_timeout_for(const VerbsOptions& options, Duration peer_timeout) noexcept {
    if (options.ack_timeout) return encode_ack_timeout(*options.ack_timeout, longest_ack_timeout);
    // Codes double, so all tries together take from two to four thirds of peer_timeout.
    return encode_ack_timeout(peer_timeout / 3 * 2 / (options.retry_count + 1), longest_derived_ack_timeout);
}

std::uint8_t encode_rnr_timer(Duration least) noexcept {
    for (std::uint8_t code = 1; code < rnr_timer_codes; ++code) {
        if (decode_rnr_timer(code) >= least) return code;
    }
    return 0;
}

ibv_mtu mtu_for(const VerbsOptions& options, const Route& route) {
    if (!options.mtu) return route.port.active_mtu;
    if (const std::size_t active = bytes_in(route.port.active_mtu); *options.mtu > active) {
        refuse_option(
            "mtu", *options.mtu,
            fmt::format("{} port {} allows at most {}", route.device->name(), route.gid.port_num, active));
    }
    return encode_mtu(*options.mtu);
}

std::uint16_t partition_index_for(const VerbsOptions& options, const Route& route) {
    const std::optional<std::uint16_t> wanted =
        options.partition_key ? options.partition_key : route.partition_key;
    if (!wanted) return 0;
    const std::vector<std::uint16_t> keys = route.device->partition_keys(route.gid.port_num);
    auto found = std::ranges::find(keys, *wanted);
    if (found == keys.end()) found = std::ranges::find(keys, partition_of(*wanted), partition_of);
    if (found != keys.end()) return static_cast<std::uint16_t>(found - keys.begin());
    std::string known;
    for (const std::uint16_t key : keys) {
        if (partition_of(key) != 0) known += fmt::format(" {:#x}", key);
    }
    raise(Errc::unsupported, "{} is {:#x}, but {} port {} has only{}",
          options.partition_key ? "Options::verbs.partition_key" : "the IPoIB interface's partition", *wanted,
          route.device->name(), route.gid.port_num, known);
}

}  // namespace

Settings::Settings(const VerbsOptions& options, const Route& route, Duration peer_timeout,
                   std::size_t extra_receives, std::size_t queue_pairs)
    : queue_pairs(queue_pairs) {
    const Device& device = *route.device;
    const auto deepest = static_cast<std::size_t>(device.attributes().max_qp_wr);
    sends = within(device, "send_queue_depth", options.send_queue_depth, deepest);
    receives = within(device, "receive_queue_depth", options.receive_queue_depth, deepest - extra_receives) +
               extra_receives;
    completion_queue_depth = within(device, "completion_queue_depth", options.completion_queue_depth,
                                    static_cast<std::size_t>(device.attributes().max_cqe),
                                    std::max(usual_completion_queue_depth, completions()));
    if (completion_queue_depth < completions()) {
        refuse_option("completion_queue_depth", completion_queue_depth,
                      fmt::format("the two queues of one connection need {}", completions()));
    }
    scatter_entries = within(device, "scatter_entries", options.scatter_entries, device.max_scatter_entries(),
                             usual_scatter_entries);
    outstanding_reads =
        static_cast<std::uint8_t>(within(device, "outstanding_reads", options.outstanding_reads,
                                         device.max_outstanding_reads(), usual_outstanding_reads));
    mtu = mtu_for(options, route);
    partition_index = partition_index_for(options, route);
    ack_timeout = ack_timeout_for(options, peer_timeout);
    rnr_timer = encode_rnr_timer(options.rnr_timer);
    rnr_retry_count = static_cast<std::uint8_t>(options.rnr_retry_count);
}

void Settings::outlast_outages(const Options& options, const Device& device) noexcept {
    const VerbsOptions& verbs = options.verbs;
    rnr_retry_count = 7;  // That is for ever, as a stalled peer may run out of the receives that it shares.
    if (verbs.ack_timeout) return;
    Duration least = options.peer_timeout / std::max(verbs.retry_count, 1U);
    if (device.retries_for_ever(verbs.retry_count))
        least = std::min(least, std::max<Duration>(options.revoke_grace / 4, 50ms));
    ack_timeout = encode_ack_timeout(least, longest_derived_ack_timeout);
}

Duration decode_ack_timeout(unsigned code) noexcept {
    return code == 0 ? Duration::max() : Duration(4096ns * (std::int64_t{1} << code));
}

// 10, 20, 30, 40, 60, 80, 120 µs and so on, doubling every two codes. Zero stands for the one after the last.
Duration decode_rnr_timer(unsigned code) noexcept {
    if (code == 1) return 10us;
    if (code == 0) code = rnr_timer_codes;
    return (code % 2 == 0 ? 20us : 30us) * (1 << ((code / 2) - 1));
}

ibv_mtu encode_mtu(std::size_t bytes) noexcept {
    return static_cast<ibv_mtu>(std::countr_zero(bytes / bytes_in(IBV_MTU_256)) + IBV_MTU_256);
}

void refuse_option(std::string_view name, std::size_t value, std::string_view obstacle) {
    raise(Errc::unsupported, "Options::verbs.{} is {}, but {}", name, value, obstacle);
}

}  // namespace belay::detail::verbs
