#include "simulation/stage.hpp"

namespace belay::test {

Stage::Stage(std::uint64_t seed, bool native, Duration linger)
    : simulation({.seed = seed, .native = native, .piece_size = large / 5, .queue_depth = 4}) {
    const Options options{.linger = linger, .message_window = 4 * large, .simulation = &simulation};
    near.worker.emplace(options);
    far.worker.emplace(options);
    Side& server = seed % 2 == 0 ? far : near;
    Listener listener = server.worker->listen("server:0");
    other(server).connection = simulation.run(other(server).worker->connect(listener.address()));
    server.connection = simulation.run(listener.accept());
}

Block& Stage::zeroed(Side& side, std::size_t size) { return ledger.zeroed(*side.worker, size, false); }

Block& Stage::patterned(Side& side, std::size_t size, std::uint64_t seed) {
    Block& block = zeroed(side, size);
    write_pattern(block.memory().mutable_bytes(), seed);
    return block;
}

RemoteRegion Stage::share(Side& owner, Block& block, std::span<const Range> pages, Path path) {
    const Range whole{0, block.contents().size()};
    last_lease = &owner.keep(simulation.run(
        owner.connection.lend_pages(block.handle(), pages.empty() ? std::span(&whole, 1) : pages,
                                    {.access = Access::all, .path = path})));
    return simulation.run(other(owner).connection.open(last_lease->token()));
}

RemoteRegion Stage::offer(Side& owner, Block& block) {
    simulation.run(owner.connection.offer(block.handle()));
    return simulation.run(other(owner).connection.receive_region());
}

bool Stage::step() {
    // Longer than any delay or retry, and shorter than any timeout.
    const bool stepped = simulation.step(100ms);
    ledger.reuse_idle();
    return stepped;
}

void Stage::settle() {
    for (int steps = 0; step(); ++steps) insist(steps < 100'000, "the workers never come to rest");
}

void Stage::insist_connected() {
    for (Side* from : {&near, &far}) {
        constexpr Tag probe{0xa11fe};
        const Operation<void> sent = from->connection.send("", probe);
        insist(poll(other(*from).connection.receive({probe.value})).has_value(),
               "a cancel harmed the connection");
    }
}

void Stage::wind_down() {
    for (Side* side : {&near, &far}) {
        side->kept.clear();
        side->connection = {};
    }
    settle();
    ledger.close();
    for (const Side* side : {&near, &far}) {
        if (side->worker) insist(holds_nothing(*side->worker));
    }
}

}  // namespace belay::test
