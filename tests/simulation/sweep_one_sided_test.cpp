#include "simulation/sweep.hpp"

#include <algorithm>

namespace belay::test {
namespace {

constexpr std::size_t half = Stage::large / 2;
// Each pair of these undoes the other, so that the bytes end up where a plain copy would put them.
constexpr std::array<Range, 2> swapped_pages{{{half, half}, {0, half}}};
constexpr std::array<Segment, 2> swapped_segments{{{0, half, half}, {half, 0, half}}};

/// The destination began as zeroes, and the source is pattern 1.
void insist_copied_as_told(const Ending& ending, const Block& destination) {
    const Bytes contents = destination.contents();
    if (ending.succeeded) insist(has_pattern(contents, Stage::large, 1));
    if (ending.did_nothing()) insist(filled_with(contents, 0) << ", despite Effect::none");
    insist(std::ranges::equal(
               contents, pattern(Stage::large, 1),
               [](std::byte actual, std::byte sent) { return actual == sent || actual == std::byte{0}; }),
           "bytes were copied from memory that had been reused");
}

// So that the operation under test is queued for a while.
void keep_the_link_busy(Stage& stage) {
    const RemoteRegion region = stage.share(stage.far, stage.zeroed(stage.far, Stage::large));
    stage.near.keep(stage.near.connection.write(stage.zeroed(stage.near, Stage::large).handle(), region));
}

Trial<void> copying(Stage& stage, bool reads, bool scattered) {
    Block& source = stage.patterned(reads ? stage.far : stage.near, Stage::large, 1);
    Block& destination = stage.zeroed(reads ? stage.near : stage.far, Stage::large);
    Block& local = reads ? destination : source;
    const RemoteRegion region = stage.share(stage.far, reads ? source : destination,
                                            std::span(swapped_pages).first(scattered ? 2 : 0));
    if (scattered) keep_the_link_busy(stage);

    Connection& near = stage.near.connection;
    Trial<void> trial{
        {},
        [&destination](const Ending& ending, void*) { insist_copied_as_told(ending, destination); },
        {&local}};
    if (scattered) {
        trial.operation = reads ? near.read_segments(local.handle(), region, swapped_segments)
                                : near.write_segments(local.handle(), region, swapped_segments);
    } else {
        trial.operation = reads ? near.read(local.handle(), region) : near.write(local.handle(), region);
    }
    return trial;
}

TEST(Sweep, Write) {
    sweep<void>([](Stage& stage) { return copying(stage, false, false); });
}

TEST(Sweep, WriteSegments) {
    sweep<void>([](Stage& stage) { return copying(stage, false, true); });
}

TEST(Sweep, Read) {
    sweep<void>([](Stage& stage) { return copying(stage, true, false); });
}

TEST(Sweep, ReadSegments) {
    sweep<void>([](Stage& stage) { return copying(stage, true, true); });
}

TEST(Sweep, WriteThatNotifies) {
    sweep<void>([](Stage& stage) {
        Block& source = stage.patterned(stage.near, Stage::large, 1);
        Block& destination = stage.zeroed(stage.far, Stage::large);
        const RemoteRegion region = stage.near.keep(stage.offer(stage.far, destination));
        auto arrivals = std::make_shared<std::size_t>();
        stage.far.connection.notification().then(
            [&destination, arrivals](const Result<std::uint32_t>& value) {
                if (!value) return;
                ++*arrivals;
                EXPECT_TRUE(has_pattern(destination.contents(), Stage::large, 1))
                    << "a notification came before its bytes";
            });
        const auto verify = [&stage, &destination, arrivals](const Ending& ending, void*) {
            insist_copied_as_told(ending, destination);
            insist_delivered_as_told(
                ending, *arrivals + stage.drain([&] { return stage.far.connection.notification(); }).size());
        };
        return Trial<void>{
            stage.near.connection.write(source.handle(), region, {.notify = 5}), verify, {&source}};
    });
}

Trial<void> writing_and_rewriting(Stage& stage, Path first_path, Path second_path) {
    Block& source = stage.patterned(stage.near, Stage::large, 1);
    Block& destination = stage.zeroed(stage.far, Stage::large);
    const RemoteRegion first = stage.share(stage.far, destination, {}, first_path);
    const RemoteRegion region = stage.share(stage.far, destination, {}, second_path);
    const auto verify = [&destination](const Ending& ending, void*) {
        if (ending.gentle())
            insist(has_pattern(destination.contents(), Stage::large, 2)
                   << ": abandoned work landed on a later write");
    };
    // With the owner stalled, a checked write waits while a native one would not.
    const auto rewrite = [&stage, region, first_path] {
        if (first_path == Path::checked) stage.simulation.stall(*stage.far.worker);
        stage.near.keep(
            stage.near.connection.write(stage.patterned(stage.near, Stage::large, 2).handle(), region));
        stage.settle();
        stage.simulation.resume(*stage.far.worker);
    };
    return Trial<void>{stage.near.connection.write(source.handle(), first), verify, {&source}, rewrite};
}

TEST(Sweep, WriteThatAnotherReplaces) {
    for (const Path first : {Path::automatic, Path::checked}) {
        for (const Path second : {Path::automatic, Path::checked}) {
            sweep<void>([=](Stage& stage) { return writing_and_rewriting(stage, first, second); });
        }
    }
}

Trial<std::uint64_t> changing_40_to_42(Stage& stage, bool by_adding) {
    Block& word = stage.zeroed(stage.far, 8);
    word.memory().store<std::uint64_t>(40);
    const RemoteRegion region = stage.share(stage.far, word);
    keep_the_link_busy(stage);
    return {by_adding ? stage.near.connection.fetch_add(region, 2)
                      : stage.near.connection.compare_exchange(region, 40, 42),
            [&word](const Ending& ending, const std::uint64_t* previous) {
                const auto value = detail::load_unaligned<std::uint64_t>(word.contents().data());
                insist(value == 40 || value == 42, "the word has a value that nobody gave it");
                insist(previous == nullptr || (*previous == 40 && value == 42),
                       "an atomic succeeded and did not do its job");
                insist_delivered_as_told(ending, value == 42 ? 1 : 0);
            }};
}

TEST(Sweep, FetchAdd) {
    sweep<std::uint64_t>([](Stage& stage) { return changing_40_to_42(stage, true); });
}

TEST(Sweep, CompareExchange) {
    sweep<std::uint64_t>([](Stage& stage) { return changing_40_to_42(stage, false); });
}

// Cancelling either of these stops only the wait, and not the write that is waited for.
Trial<void> waiting_for_a_write(Stage& stage, bool by_flushing) {
    Block& source = stage.patterned(stage.near, Stage::large, 1);
    Block& destination = stage.zeroed(stage.far, Stage::large);
    stage.near.connection.write(source.handle(), stage.share(stage.far, destination)).detach();
    return {by_flushing ? stage.near.connection.flush() : stage.near.worker->settled(source.memory()),
            [&destination](const Ending& ending, void*) {
                insist_copied_as_told({.succeeded = ending.gentle()}, destination);
            },
            {&source}};
}

TEST(Sweep, Flush) {
    sweep<void>([](Stage& stage) { return waiting_for_a_write(stage, true); });
}

TEST(Sweep, Settled) {
    sweep<void>([](Stage& stage) { return waiting_for_a_write(stage, false); });
}

}  // namespace
}  // namespace belay::test
