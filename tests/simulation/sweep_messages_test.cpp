#include "simulation/sweep.hpp"

namespace belay::test {
namespace {

using Numbers = std::vector<std::uint64_t>;

// Every message here is the pattern of its tag.
std::uint64_t checked_tag(const Message& message) {
    insist(has_pattern(message.bytes(), message.size(), message.tag()));
    return message.tag();
}

Numbers unread_tags(Stage& stage, Side& side) {
    Numbers tags;
    for (const Message& message : stage.drain([&] { return side.connection.receive(); }))
        tags.push_back(checked_tag(message));
    return tags;
}

Operation<void> send_patterned(Stage& stage, Side& side, std::size_t size, std::uint64_t tag) {
    return side.connection.send(stage.patterned(side, size, tag).handle(), Tag{tag});
}

auto arrives_whole_or_not_at_all(Stage& stage, std::size_t size, std::uint64_t tag) {
    return [&stage, size, tag](const Ending& ending, void*) {
        std::size_t arrivals = 0;
        for (const Message& message : stage.drain([&] { return stage.far.connection.receive(); })) {
            if (checked_tag(message) != tag) continue;
            insist(message.size() == size, "part of a message arrived");
            ++arrivals;
        }
        insist_delivered_as_told(ending, arrivals);
    };
}

TEST(Sweep, SendOfBytes) {
    sweep<void>([](Stage& stage) {
        return Trial<void>{stage.near.connection.send(pattern(Stage::large, 7), Tag{7}),
                           arrives_whole_or_not_at_all(stage, Stage::large, 7)};
    });
}

TEST(Sweep, SendOfABufferBehindAnother) {
    sweep<void>([](Stage& stage) {
        stage.near.keep(send_patterned(stage, stage.near, Stage::large / 2, 6));
        Block& source = stage.patterned(stage.near, Stage::large, 7);
        return Trial<void>{stage.near.connection.send(source.handle(), Tag{7}),
                           arrives_whole_or_not_at_all(stage, Stage::large, 7),
                           {&source}};
    });
}

TEST(Sweep, SendOfAGather) {
    sweep<void>([](Stage& stage) {
        Block& source = stage.patterned(stage.near, Stage::large, 7);
        const Buffer whole = source.handle();
        const std::array parts{whole.slice(0, 9), whole.slice(9, Stage::large - 9)};
        return Trial<void>{stage.near.connection.send(parts, Tag{7}),
                           arrives_whole_or_not_at_all(stage, Stage::large, 7),
                           {&source}};
    });
}

TEST(Sweep, SendThatWaitsForCredit) {
    sweep<void>([](Stage& stage) {
        stage.simulation.run(send_patterned(stage, stage.near, 4 * Stage::large, 6));
        stage.settle();
        Block& source = stage.patterned(stage.near, 100, 7);
        Trial<void> trial{stage.near.connection.send(source.handle(), Tag{7}),
                          arrives_whole_or_not_at_all(stage, 100, 7),
                          {&source}};
        insist(!trial.operation.ready(), "the window is not full");
        stage.far.keep(stage.far.worker->spawn([](Side& side) -> Task<> {
            co_await side.worker->sleep(1ms);
            static_cast<void>(side.connection.try_receive());
        }(stage.far)));
        return trial;
    });
}

TEST(Sweep, Receive) {
    sweep<Message>([](Stage& stage) {
        stage.far.keep(send_patterned(stage, stage.far, Stage::large, 1));
        send_patterned(stage, stage.far, 8, 2).detach();
        return Trial<Message>{stage.near.connection.receive(),
                              [&stage](const Ending& ending, Message* message) {
                                  Numbers taken = unread_tags(stage, stage.near);
                                  if (message != nullptr) taken.insert(taken.begin(), checked_tag(*message));
                                  insist_nothing_lost(ending, taken, {1, 2});
                              }};
    });
}

TEST(Sweep, ReceiveWithAFilter) {
    sweep<Message>([](Stage& stage) {
        for (const std::uint64_t tag : {1, 2, 3})
            send_patterned(stage, stage.far, tag == 2 ? Stage::large / 2 : 8, tag).detach();
        return Trial<Message>{stage.near.connection.receive({2}),
                              [&stage](const Ending& ending, Message* message) {
                                  insist(message == nullptr || checked_tag(*message) == 2,
                                         "the filter let another tag through");
                                  insist_nothing_lost(ending, unread_tags(stage, stage.near),
                                                      message != nullptr ? Numbers{1, 3} : Numbers{1, 2, 3});
                              }};
    });
}

// Only the wait is cancelled, so the messages arrive all the same.
Trial<void> closing(Stage& stage, const std::function<Operation<void>()>& close) {
    for (const std::uint64_t tag : {1, 2}) send_patterned(stage, stage.near, Stage::large / 2, tag).detach();
    const auto verify = [&stage](const Ending& ending, void*) {
        insist_nothing_lost(ending, unread_tags(stage, stage.far), {1, 2});
        if (ending.gentle()) insist(has_failed(stage.far.connection.receive(), Errc::closed));
    };
    return {.operation = close(), .verify = verify, .ends_connection = true};
}

TEST(Sweep, Close) {
    sweep<void>([](Stage& stage) {
        Trial<void> trial = closing(stage, [&] { return stage.near.connection.close(); });
        trial.verify = [&stage, verify = trial.verify](const Ending& ending, void*) {
            // A worker that is destroyed closes too, and so has said that it wants nothing more.
            const bool far_closed = !stage.far.worker && ending.way != Way::kill_far;
            insist(!ending.succeeded || far_closed || stage.far.connection.counters().messages_received == 2,
                   "close() succeeded before the peer had everything");
            verify(ending, nullptr);
        };
        return trial;
    });
}

TEST(Sweep, Shutdown) {
    sweep<void>([](Stage& stage) { return closing(stage, [&] { return stage.near.worker->shutdown(); }); });
}

}  // namespace
}  // namespace belay::test
