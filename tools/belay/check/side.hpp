// A trial is two coroutines, one on each host, with a new connection between them.
#pragma once

#include "perf/measurement.hpp"

#include <belay/belay.hpp>

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace belay::cli::check {

/// What both halves of a trial have.
struct Side {
    Worker& worker;
    Connection peer;     ///< It is the trial's own, so the trial may break it.
    Connection control;  ///< It lasts for the whole check.
    std::uint64_t step;  ///< It tells this trial's messages on `control` from those of earlier ones.
    std::size_t bulk;    ///< The size of a transfer that stays in flight for a while on this link.
    Path path;
    std::string remark{};            ///< What the report adds to a success.
    std::string_view waiting_for{};  ///< What the report blames if the time runs out.

    /// Cues are small messages on `peer`, in order with the trial's own.
    Operation<void> cue(std::uint64_t value = 0);
    Task<std::uint64_t> await_cue();
    /// One half asks and the other answers, which leaves nothing that was sent before on its way.
    Task<> round_trip();
    Task<> answer_round_trip();

    /// Lends `memory` on `path`, unless `options` name another, for the other half to borrow().
    Task<Lease> lend(Buffer memory, LeaseOptions options = {});
    Task<Lease> share(Operation<Lease> lending);
    Operation<void> send_token(const Token& token);
    Task<Token> receive_token();
    Task<RemoteRegion> borrow();

    /// Waits until the library calls `memory` free.
    Task<> until_free(Buffer memory);
    /// Leaves time for a stray packet to land.
    Operation<void> linger() const;
};

/// The listener never stalls, since it may have other clients.
struct ListenerSide : Side {
    /// Signals go by `control`, and so work while the client is stalled or after `peer` has ended.
    Operation<void> signal();
    Task<> await_signal();
};

/// Its `control` belongs to a second worker. The trial's worker is stalled for as long as that one runs.
struct ClientSide : Side {
    Worker& control_worker;
    Clock::time_point deadline;
    std::optional<Measurement> measurement{};

    void signal();
    void stall_until_signal();
    /// Makes the listener's half fail, whether it waits for the connection or for a signal.
    void give_up();

    template <class T>
    T on_control(Operation<T> operation) {
        return control_worker.run(std::move(operation).timeout(deadline - Clock::now()));
    }
};

struct Trial {
    std::string_view rule;
    std::string_view claim;  ///< It also names the trial to the listener.
    Task<> (*client)(ClientSide&);
    Task<> (*listener)(ListenerSide&);
};

/// The library did what a guarantee rules out.
struct Violation : std::runtime_error {
    using std::runtime_error::runtime_error;
};

void require(bool held, std::string_view otherwise);
[[noreturn]] void throw_wrong_result(std::string_view what, const Error* error, Errc expected);

template <class T>
void require_error(const Result<T>& result, Errc expected, std::string_view what) {
    if (result) throw_wrong_result(what, nullptr, expected);
    if (result.error().code() != expected) throw_wrong_result(what, &result.error(), expected);
}

}  // namespace belay::cli::check
