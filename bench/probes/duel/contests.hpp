#pragma once

#include "arena.hpp"

#include <belay/belay.hpp>

namespace belay::bench {

/// What the command line asks for.
struct Bout {
    Arena& arena;
    std::string transport;
    std::size_t size;
    Seconds duration;
    bool with_bare;  ///< Whether the work is also to be done without any library, by the last entrant.
};

/// A worker that never sleeps, as UCX's does not, and its connection to the other process.
struct BelayEnd {
    explicit BelayEnd(const Bout& bout);
    std::function<void()> poller() {
        return [this] { worker.poll(); };
    }

    Worker worker{{.polling = Polling::busy}};
    Connection connection;
};

/// The first is Belay. Reports its time and the best rival's, for one of `steps` in the work, as "belay" and
/// "ucx". Its time and that of a bare copy are "beside-bare" and "bare".
void report_duel(const Bout& bout, std::span<const std::vector<double>> times, double steps = 1);

// Each ends the process.
[[noreturn]] void latency(const Bout& bout);
[[noreturn]] void consumed(const Bout& bout);
[[noreturn]] void stream(const Bout& bout);
[[noreturn]] void write(const Bout& bout);
[[noreturn]] void read(const Bout& bout);
[[noreturn]] void pages(const Bout& bout);
[[noreturn]] void engine(const Bout& bout);

}  // namespace belay::bench
