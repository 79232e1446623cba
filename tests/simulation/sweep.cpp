#include "simulation/sweep.hpp"

#include "simulation/effort.hpp"

#include <algorithm>
#include <array>
#include <iostream>

namespace belay::test {

namespace {

constexpr std::array way_names{"drop",
                               "cancel",
                               "timeout",
                               "stop_token",
                               "destroy_task",
                               "far_drops_all",
                               "abort_near",
                               "abort_far",
                               "destroy_near",
                               "destroy_far",
                               "destroy_near_lingering",
                               "destroy_far_lingering",
                               "kill_far"};
static_assert(way_names.size() == static_cast<std::size_t>(Way::kill_far) + 1);

using Begin = std::function<std::unique_ptr<Subject>(Stage&)>;

void interrupt(Stage& stage, Subject& subject, Way way, const std::stop_source& stop) {
    switch (way) {
        case Way::drop:
        case Way::destroy_task: return subject.drop();
        case Way::cancel: return subject.cancel();
        case Way::timeout: return subject.time_out();
        case Way::stop_token: return static_cast<void>(stop.request_stop());
        case Way::far_drops_all: return stage.far.kept.clear();
        case Way::abort_near: return stage.near.connection.abort();
        case Way::abort_far: return stage.far.connection.abort();
        case Way::destroy_near:
        case Way::destroy_near_lingering: return stage.near.worker.reset();
        case Way::destroy_far:
        case Way::destroy_far_lingering: return stage.far.worker.reset();
        case Way::kill_far: return stage.simulation.kill(*stage.far.worker);
    }
}

// With the peer out of reach, to show that a cancel does not wait for it.
void await_cancel(Stage& stage, const Subject& subject, Way way) {
    insist(way != Way::cancel || !subject.pending(), "cancel() left the operation pending");
    stage.simulation.partition(*stage.near.worker, *stage.far.worker);
    while (subject.pending()) insist(stage.step(), "a cancel waits for the peer");
    stage.simulation.heal(*stage.near.worker, *stage.far.worker);
}

void insist_on_a_fitting_error(const Ending& ending) {
    if (!ending.error) return;
    if (ending.gentle())
        return insist(
            is_error(&*ending.error, ending.way == Way::timeout ? Errc::timed_out : Errc::cancelled));
    const std::array fitting{Errc::cancelled, Errc::closed,  Errc::peer_lost,
                             Errc::revoked,   Errc::refused, Errc::incompatible_peer};
    if (std::ranges::none_of(fitting, [&](Errc code) { return ending.error->code() == code; }))
        give_up(ending.error->message());
}

/// False if all came to rest in fewer steps.
bool interrupt_after(int steps, Way way, std::uint64_t seed, bool native, const Begin& begin) {
    Stage stage(seed, native, way == Way::destroy_near || way == Way::destroy_far ? 0s : 1s);
    std::unique_ptr<Subject> subject = begin(stage);
    const std::stop_source stop;
    if (way == Way::stop_token) subject->stop_on(stop.get_token());
    if (way == Way::destroy_task) subject->await_in_task(*stage.near.worker);
    bool busy = true;
    for (int step = 0; step < steps && busy; ++step) busy = stage.step();

    Ending ending{way};
    interrupt(stage, *subject, way, stop);
    if (ending.gentle()) await_cancel(stage, *subject, way);
    while (subject->pending() && stage.step()) {
    }
    // Not everything depends on the connection, or on what the far side had.
    if (subject->pending()) {
        insist(way == Way::far_drops_all || !subject->needs_connection,
               "the operation outlives its connection");
        subject->drop();
    }
    subject->conclude(ending);
    for (Block* block : subject->blocks) stage.ledger.reuse_when_idle(*block);
    if (ending.gentle() && subject->follow_up) subject->follow_up();
    stage.settle();

    insist_on_a_fitting_error(ending);
    if (way == Way::kill_far) stage.far.worker.reset();
    subject->verify(ending);
    if (way <= Way::far_drops_all && !subject->ends_connection) stage.insist_connected();
    subject.reset();
    stage.wind_down();
    return busy;
}

}  // namespace

void sweep_subjects(const Begin& begin) {
    // More than one is for builds too slow to stop after every step.
    const auto stride = static_cast<int>(setting("BELAY_TEST_SWEEP_STRIDE", 1));
    std::size_t runs = 0;
    for (const std::uint64_t seed : seeds("BELAY_TEST_SWEEP_SEEDS", 1)) {
        for (const bool native : {true, false}) {
            for (std::size_t way = 0; way < way_names.size(); ++way) {
                for (int steps = static_cast<int>(way) % stride; !testing::Test::HasFailure();
                     steps += stride) {
                    SCOPED_TRACE(testing::Message()
                                 << "seed " << seed << (native ? ", native, " : ", checked, ")
                                 << way_names[way] << " after " << steps << " steps");
                    insist(steps < 10'000, "the workers never come to rest");
                    ++runs;
                    try {
                        if (!interrupt_after(steps, static_cast<Way>(way), seed, native, begin)) break;
                    } catch (const std::runtime_error& error) {
                        if (!testing::Test::HasFailure()) ADD_FAILURE() << error.what();
                    }
                }
            }
        }
    }
    std::cout << runs << " runs\n";
}

void insist_delivered_as_told(const Ending& ending, std::size_t arrivals) {
    insist(arrivals <= 1, "it arrived twice");
    insist(arrivals == 0 || !ending.did_nothing(), "it arrived despite Effect::none");
    insist(arrivals == 1 || !ending.succeeded || !ending.gentle(), "it succeeded and never arrived");
}

void insist_nothing_lost(const Ending& ending, const std::vector<std::uint64_t>& taken,
                         const std::vector<std::uint64_t>& sent) {
    insist(taken.size() == sent.size() || !ending.gentle(), "a cancel lost something, or doubled it");
    insist(taken.size() <= sent.size() && std::equal(taken.begin(), taken.end(), sent.begin()),
           "things arrived out of order, or twice");
}

}  // namespace belay::test
