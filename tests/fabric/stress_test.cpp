#include "fabric/rig.hpp"

#include <algorithm>
#include <deque>
#include <thread>

namespace belay::fabric::test {
namespace {

// Every thread sends to every client, and takes its completions in each of the ways that there are.
class Stress : public OnEachProvider {
protected:
    static constexpr std::size_t total = 100'000, thread_count = 4, window = 64, victim = 0;
    static constexpr std::size_t largest = 2 * kib;
    using Pending = std::deque<std::pair<std::size_t, Transfer<Blob>>>;

    void TearDown() override { destroy_service(); }

    void submit_share(std::size_t first) {
        Pending pending;
        for (std::size_t number = first; number < total; number += thread_count) {
            if (++submitted == total / 2) processes[victim].kill();
            Transfer<Blob> transfer = submit(number);
            const bool to_victim = client_of(number) == victim;
            if (is_dropped(number) && number % 2 == 0) continue;
            if (!is_dropped(number) && (to_victim || number % 3 == 1)) {
                std::move(transfer).deliver_to(collector);
                continue;
            }
            // The rest are dropped or waited for a while later, in whatever state they are by then.
            pending.emplace_back(number, std::move(transfer));
            if (pending.size() > window) settle_oldest(pending);
        }
        while (!pending.empty()) settle_oldest(pending);
    }

    static bool is_dropped(std::size_t number) { return number % 3 == 0; }
    std::size_t client_of(std::size_t number) const { return number / 7 % clients.size(); }

    // Reads come from memory that holds a pattern, and writes go elsewhere.
    Transfer<Blob> submit(std::size_t number) {
        const Remote& client = clients[client_of(number)];
        Blob blob(1 + number % largest, &each_fate[number]);
        const RequestOptions extras{.trace_id = number,
                                    .timeout = client_of(number) == victim ? 500ms : Duration::max(),
                                    .checksum = number % 5 == 0};
        return is_read(number) ? read(client, std::move(blob), extras)
                               : write(client.at(largest), std::move(blob), extras);
    }
    static bool is_read(std::size_t number) { return number / 11 % 2 == 0; }

    void settle_oldest(Pending& pending) {
        auto& [number, transfer] = pending.front();
        if (!is_dropped(number)) judge(finish(std::move(transfer)));
        pending.pop_front();
    }

    void judge(const Completion<Blob>& done) {
        if (!done.outcome) {
            EXPECT_EQ(done.client, clients[victim].id) << done.outcome.error().message();
            ++failures;
        } else if (is_read(done.trace_id)) {
            EXPECT_TRUE(same(done.context.value().bytes(), std::span(contents).first(done.outcome->size)));
        }
        ++judged;
    }

    const std::vector<std::byte> contents = pattern(largest, 1);
    std::vector<Fate> each_fate = std::vector<Fate>(total);
    std::deque<PlainClient> processes;
    std::vector<Remote> clients;
    std::atomic<std::size_t> submitted = 0, judged = 0, failures = 0;
    const Collector<Blob> collector{[this](Batch<Blob>& batch) {
        while (auto done = batch.next()) judge(*done);
    }};
};
BELAY_ON_EACH_PROVIDER(Stress);

TEST_P(Stress, EveryContextIsDestroyedOnceThoughAThirdAreDroppedAndAClientDies) {
    for (int i = 0; i < 3; ++i) processes.emplace_back(options.endpoint);
    for (PlainClient& process : processes) {
        clients.push_back(add(process.memory()));
        ASSERT_TRUE(succeeds(write(clients.back(), Blob(contents))));
    }
    {
        std::vector<std::jthread> threads;
        threads.reserve(thread_count);
        for (std::size_t i = 0; i < thread_count; ++i) threads.emplace_back([this, i] { submit_share(i); });
    }
    await_that([&] { return judged == total - (total + 2) / 3; });
    service().stop();

    EXPECT_GT(failures, 0U);
    EXPECT_EQ(service().outstanding(), 0U);
    EXPECT_EQ(std::ranges::count_if(each_fate, [](const Fate& fate) { return fate.destroyed != 1; }), 0);
    EXPECT_EQ(std::ranges::count_if(each_fate, [](const Fate& fate) { return fate.started > 1; }), 0);
}

TEST_P(Stress, StoppingMayRaceWithEveryOtherCall) {
    PlainClient process(options.endpoint);
    for (int round = 0; round < 5; ++round) {
        const Remote client = connect(process.memory());
        Fate fate;
        std::atomic<int> made = 0;
        const auto keep_busy = [&](ClientId own_id) {
            for (Transfer<Blob> previous; made < 1'000'000;) {
                ++made;
                Transfer<Blob> next = read(client, Blob(16 * kib, &fate), {.checksum = true});
                if (next.take_refusal()) break;
                if (made % 2 == 0 && previous) previous.wait();
                previous = std::move(next);
                try {
                    service().add_peer(own_id, client.memory.address);
                } catch (const Exception& exception) {
                    EXPECT_EQ(exception.code(), Errc::closed);
                }
                service().remove_peer(own_id).get();
            }
            service().stop();
        };
        {
            const std::jthread first(keep_busy, 1000), second(keep_busy, 1001);
            await_that([&] { return made > 50; });
            service().stop();
        }
        destroy_service();
        EXPECT_EQ(fate.destroyed, made);
    }
}

}  // namespace
}  // namespace belay::fabric::test
