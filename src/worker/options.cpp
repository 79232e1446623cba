#include "worker/options.hpp"

#include <belay/testing.hpp>
#include <belay/verbs/named_options.hpp>

#include "base/distance.hpp"
#include "base/failure.hpp"
#include "transport/ports.hpp"
#include "transport/shm/channel.hpp"

#include <bit>

namespace belay::detail {

namespace {

void require_within(const char* name, std::size_t value, std::size_t least, std::size_t most = SIZE_MAX) {
    if (value < least) raise(Errc::invalid_argument, "{} is {}, below {}", name, value, least);
    if (value > most) raise(Errc::invalid_argument, "{} is {}, above {}", name, value, most);
}

void require_within(const char* name, Duration value, Duration least) {
    if (value < least)
        raise(Errc::invalid_argument, "{} is {} ns, below {} ns", name, value.count(), least.count());
}

void require_power_of_two(const char* name, std::size_t value, std::size_t least, std::size_t most) {
    require_within(name, value, least, most);
    if (!std::has_single_bit(value))
        raise(Errc::invalid_argument, "{} is {}, not a power of two", name, value);
}

}  // namespace

Options validated(Options options) {
    require_within("Options::polling", static_cast<unsigned>(options.polling), 0,
                   static_cast<unsigned>(Polling::blocking));
    require_within("Options::path", static_cast<unsigned>(options.path), 0,
                   static_cast<unsigned>(Path::native));
    require_within("Options::max_requested_access", static_cast<unsigned>(options.max_requested_access), 0,
                   static_cast<unsigned>(Access::all));
    require_within("Options::huge_pages", static_cast<unsigned>(options.huge_pages), 0,
                   static_cast<unsigned>(HugePages::reserved));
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
    // A simulation must run the same on every machine.
    if (options.simulation != nullptr) {
        validate(options.verbs);
    } else {
        options.verbs = belay::verbs::with_environment(std::move(options.verbs));
    }
    return options;
}

SimulationOptions validated(const SimulationOptions& options) {
    require_within("SimulationOptions::max_delay", options.max_delay, Duration(1));
    require_within("SimulationOptions::time_limit", options.time_limit, Duration::zero());
    require_within("SimulationOptions::piece_size", options.piece_size, sizeof(std::uint64_t),
                   256 * mebibyte);
    require_within("SimulationOptions::queue_depth", options.queue_depth, 1);
    require_within("SimulationOptions::quiesce_time", options.quiesce_time, Duration::zero());
    require_within("SimulationOptions::rails", options.rails, 1, max_rails);
    for (const auto& [name, chance] : {std::pair("registration_failures", options.registration_failures),
                                       {"reordering", options.reordering}}) {
        if (!(chance >= 0 && chance <= 1))
            raise(Errc::invalid_argument, "SimulationOptions::{} is not from 0 to 1", name);
    }
    return options;
}

SimulatedRail validated(const SimulatedRail& rail) {
    require_within("SimulatedRail::state", static_cast<unsigned>(rail.state), 0,
                   static_cast<unsigned>(SimulatedRail::State::down));
    require_within("SimulatedRail::distance", rail.distance, 0, farthest);
    if (rail.bytes_per_second != 0 && !(rail.bytes_per_second >= 1))
        raise(Errc::invalid_argument, "SimulatedRail::bytes_per_second is neither 0 nor at least 1");
    return rail;
}

}  // namespace belay::detail
