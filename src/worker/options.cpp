#include "worker/options.hpp"

#include <belay/testing.hpp>

#include "base/failure.hpp"
#include "transport/shm/channel.hpp"

#include <bit>

namespace belay::detail {

namespace {

void require_within(const char* name, std::size_t value, std::size_t least, std::size_t most = SIZE_MAX) {
    if (value < least) raise(Errc::invalid_argument, "{} is {}, below {}", name, value, least);
    if (value > most) raise(Errc::invalid_argument, "{} is {}, above {}", name, value, most);
}

template <class T>
void require_within(const char* name, const std::optional<T>& value, std::size_t least, std::size_t most) {
    if (value) require_within(name, *value, least, most);
}

void require_within(const char* name, Duration value, Duration least, Duration most = Duration::max()) {
    if (value < least)
        raise(Errc::invalid_argument, "{} is {} ns, below {} ns", name, value.count(), least.count());
    if (value > most)
        raise(Errc::invalid_argument, "{} is {} ns, above {} ns", name, value.count(), most.count());
}

void require_power_of_two(const char* name, std::size_t value, std::size_t least, std::size_t most) {
    require_within(name, value, least, most);
    if (!std::has_single_bit(value))
        raise(Errc::invalid_argument, "{} is {}, not a power of two", name, value);
}

}  // namespace

void validate(const VerbsOptions& options) {
    using namespace std::chrono_literals;
    require_within("Options::verbs.port", options.port, 1, 255);
    require_within("Options::verbs.gid_index", options.gid_index, 0, 255);
    require_within("Options::verbs.send_queue_depth", options.send_queue_depth, 16, 4096);
    require_within("Options::verbs.receive_queue_depth", options.receive_queue_depth, 4, 1024);
    require_within("Options::verbs.completion_queue_depth", options.completion_queue_depth,
                   options.send_queue_depth + options.receive_queue_depth, INT32_MAX);
    require_within("Options::verbs.scatter_entries", options.scatter_entries, 1, 32);
    require_within("Options::verbs.inline_size", options.inline_size, 0, 64 * kibibyte);
    require_within("Options::verbs.outstanding_reads", options.outstanding_reads, 1, 255);

    if (options.ack_timeout)
        require_within("Options::verbs.ack_timeout", *options.ack_timeout, 1ns, 4096ns * (1LL << 31));
    require_within("Options::verbs.retry_count", options.retry_count, 0, 7);
    require_within("Options::verbs.rnr_retry_count", options.rnr_retry_count, 0, 7);
    require_within("Options::verbs.rnr_timer", options.rnr_timer, 10us, 655'360us);

    if (options.mtu) require_power_of_two("Options::verbs.mtu", *options.mtu, 256, 4096);
    if (options.partition_key && (*options.partition_key & 0x7fff) == 0) {
        raise(Errc::invalid_argument, "Options::verbs.partition_key is {:#x}, which names no partition",
              *options.partition_key);
    }
    require_within("Options::verbs.service_level", options.service_level, 0, 15);
    require_within("Options::verbs.traffic_class", options.traffic_class, 0, 255);
    require_within("Options::verbs.flow_label", options.flow_label, 0, (1 << 20) - 1);
    require_within("Options::verbs.hop_limit", options.hop_limit, 1, 255);
    require_within("Options::verbs.first_sequence", options.first_sequence, 0, (1 << 24) - 1);

    require_within("Options::verbs.queue_pairs", options.queue_pairs, 1, 8);
    require_within("Options::verbs.bytes_in_flight", options.bytes_in_flight, 64 * kibibyte, 1024 * mebibyte);
    require_within("Options::verbs.shared_receives", options.shared_receives, 0, 4096);
}

Options validated(Options options) {
    require_within("Options::polling", static_cast<unsigned>(options.polling), 0,
                   static_cast<unsigned>(Polling::blocking));
    require_within("Options::path", static_cast<unsigned>(options.path), 0,
                   static_cast<unsigned>(Path::native));
    require_within("Options::max_requested_access", static_cast<unsigned>(options.max_requested_access), 0,
                   static_cast<unsigned>(Access::all));
    require_within("Options::message_window", options.message_window, 1, SIZE_MAX / 4);
    require_within("Options::max_queued_operations", options.max_queued_operations, 1);
    require_within("Options::max_connections", options.max_connections, 1);
    require_within("Options::max_handshakes", options.max_handshakes, 1);

    require_within("Options::peer_timeout", options.peer_timeout, Duration(1));
    require_within("Options::handshake_timeout", options.handshake_timeout, Duration(1));
    require_within("Options::stall_timeout", options.stall_timeout, std::chrono::milliseconds(1));
    require_within("Options::revoke_grace", options.revoke_grace, Duration::zero());
    require_within("Options::linger", options.linger, Duration::zero());
    require_within("Options::spin_time", options.spin_time, Duration::zero());
    require_within("Options::pool_idle_time", options.pool_idle_time, Duration::zero());

    require_power_of_two("Options::shm.ring_size", options.shm.ring_size, shm::smallest_ring,
                         shm::largest_ring);
    require_within("Options::tcp.piece_size", options.tcp.piece_size, 4 * kibibyte, 16 * mebibyte);
    validate(options.verbs);
    return options;
}

SimulationOptions validated(const SimulationOptions& options) {
    require_within("SimulationOptions::max_delay", options.max_delay, Duration(1));
    require_within("SimulationOptions::time_limit", options.time_limit, Duration::zero());
    require_within("SimulationOptions::piece_size", options.piece_size, sizeof(std::uint64_t),
                   256 * mebibyte);
    require_within("SimulationOptions::queue_depth", options.queue_depth, 1);
    require_within("SimulationOptions::quiesce_time", options.quiesce_time, Duration::zero());
    for (const auto& [name, chance] : {std::pair("registration_failures", options.registration_failures),
                                       {"reordering", options.reordering}}) {
        if (!(chance >= 0 && chance <= 1))
            raise(Errc::invalid_argument, "SimulationOptions::{} is not from 0 to 1", name);
    }
    return options;
}

}  // namespace belay::detail
