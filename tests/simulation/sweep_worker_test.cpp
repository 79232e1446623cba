#include "simulation/sweep.hpp"

namespace belay::test {
namespace {

std::size_t connections_of(const Side& side) { return side.worker ? side.worker->stats().connections : 0; }

TEST(Sweep, Connect) {
    sweep<Connection>([](Stage& stage) {
        auto listener = std::make_shared<Listener>(stage.far.worker->listen("far:0"));
        const auto verify = [&stage, listener](const Ending& ending, const Connection* connection) {
            if (!ending.gentle()) return;
            const std::size_t made = connection != nullptr ? 1 : 0;
            insist(connections_of(stage.near) == 1 + made && connections_of(stage.far) == 1 + made,
                   "a cancelled connect left a connection");
            insist(stage.drain([&] { return listener->accept(); }).size() == made,
                   "the server saw a cancelled connect");
        };
        return Trial<Connection>{.operation = stage.near.worker->connect(listener->address()),
                                 .verify = verify,
                                 .needs_connection = false};
    });
}

TEST(Sweep, Accept) {
    sweep<Connection>([](Stage& stage) {
        Listener& listener = stage.near.keep(stage.near.worker->listen("near:0"));
        stage.far.keep(stage.far.worker->connect(listener.address()));
        const auto verify = [&stage, &listener](const Ending& ending, const Connection* connection) {
            const std::size_t accepted =
                (connection != nullptr ? 1 : 0) + stage.drain([&] { return listener.accept(); }).size();
            insist_nothing_lost(ending, std::vector<std::uint64_t>(accepted, 1), {1});
        };
        return Trial<Connection>{.operation = listener.accept(), .verify = verify, .needs_connection = false};
    });
}

TEST(Sweep, Sleep) {
    sweep<void>([](Stage& stage) {
        return Trial<void>{stage.near.worker->sleep(1ms),
                           [&stage, start = stage.simulation.now()](const Ending& ending, void*) {
                               insist(!ending.succeeded || stage.simulation.now() - start >= 1ms,
                                      "it woke early");
                           }};
    });
}

TEST(Sweep, Prepare) {
    sweep<void>([](Stage& stage) {
        Block& block = stage.patterned(stage.near, Stage::large, 1);
        return Trial<void>{stage.near.worker->prepare(block.handle()), [&block](const Ending&, void*) {
                               insist(block.reused(), "prepare() keeps its memory");
                               insist(has_pattern(block.contents(), Stage::large, 1));
                           }};
    });
}

TEST(Sweep, Promise) {
    sweep<int>([](Stage& stage) {
        Promise<int> promise = stage.near.worker->promise<int>();
        stage.far.worker->sleep(1ms).then([promise](const Result<void>&) mutable { promise.set(7); });
        const auto verify = [&stage, promise](const Ending& ending, const int* value) mutable {
            insist(value == nullptr || *value == 7, "the promise gave another value");
            if (ending.gentle() && ending.error)
                insist(stage.poll(promise.operation()) == 7, "a cancel lost the promise's value");
        };
        return Trial<int>{.operation = promise.operation(), .verify = verify, .needs_connection = false};
    });
}

Task<> fill_on_request(Connection connection, Buffer source) {
    const Message request = co_await connection.receive();
    const RemoteRegion region = co_await connection.open(request.load<Token>());
    co_await connection.write(std::move(source), region, {.notify = 1});
}

Task<> fetch_into(Connection connection, Buffer destination) {
    Lease lease = co_await connection.lend(std::move(destination), {.access = Access::write});
    const Token token = lease.token();
    co_await connection.send(token.bytes);
    co_await lease.notification();
    co_await lease.revoke();
}

/// The memory to fetch into, from a far side that is waiting to fill it.
Block& begin_serving(Stage& stage) {
    auto& serving = stage.far.keep(stage.far.worker->spawn(
        fill_on_request(stage.far.connection, stage.patterned(stage.far, Stage::large, 1).handle())));
    // Its failure is expected, and not for Options::on_unhandled_exception.
    serving = stage.far.worker->spawn([](Operation<void> task) -> Task<> {
        static_cast<void>(co_await task.result());
    }(std::move(serving)));
    return stage.zeroed(stage.near, Stage::large);
}

TEST(Sweep, SpawnedTask) {
    sweep<void>([](Stage& stage) {
        Block& block = begin_serving(stage);
        return Trial<void>{stage.near.worker->spawn(fetch_into(stage.near.connection, block.handle())),
                           [&block](const Ending& ending, void*) {
                               insist(block.reused(), "a cancelled task left its lease");
                               if (ending.succeeded) insist(has_pattern(block.contents(), Stage::large, 1));
                           },
                           {&block}};
    });
}

TEST(Sweep, JoinOfATaskGroup) {
    sweep<void>([](Stage& stage) {
        Block& block = begin_serving(stage);
        auto group = std::make_shared<TaskGroup>(*stage.near.worker);
        group->spawn(fetch_into(stage.near.connection, block.handle()));
        return Trial<void>{group->join(), [&block, group](const Ending& ending, void*) {
                               if (ending.gentle())
                                   insist(has_pattern(block.contents(), Stage::large, 1)
                                          << ": cancelling join() stopped the task");
                           }};
    });
}

}  // namespace
}  // namespace belay::test
