#include "rpc/rig.hpp"
#include "support/setting.hpp"

#include <cstring>
#include <random>

namespace belay::test {
namespace {

constexpr std::size_t largest_payload = 16 * mib;

/// Echoes of random slices of one pattern, which the server answers after random delays.
class Stress : public RpcOnEveryVariant {
protected:
    Task<rpc::Reply> dawdle(rpc::Request request) {
        for (std::size_t turns = below(4); turns > 0; --turns) co_await server_worker->sleep(0s);
        co_return std::move(request.body);
    }

    Task<> keep_calling(Buffer source) {
        while (begun < total) {
            const std::size_t number = begun++;
            const Buffer request = source.slice(below(source.size() - largest_payload), size_of_call(number));
            Operation<Message> call = caller.call("dawdle", request);
            if (number % 10 == 9) co_await interrupt(call);
            const Result<Message> reply = co_await call.result();
            if (reply) {
                const Bytes sent = request.bytes();
                ++(reply->size() == sent.size() &&
                           (sent.empty() || std::memcmp(reply->bytes().data(), sent.data(), sent.size()) == 0)
                       ? right
                       : wrong);
            } else if (number % 10 == 9 && reply.error().code() == Errc::cancelled) {
                ++cancelled;
            } else {
                reply.error().raise();
            }
        }
    }

    std::size_t total = 0, begun = 0, right = 0, wrong = 0, cancelled = 0;

private:
    std::size_t below(std::size_t limit) { return random_() % limit; }

    // Every power of two is as likely as another up to 64 KiB, and rarer above.
    std::size_t size_of_call(std::size_t number) {
        if (number < 2) return number * largest_payload;
        const std::size_t bits = below(200) == 0 ? 17 + below(8) : below(17);
        return below((std::size_t{1} << bits) + 1);
    }

    // Soon enough that most are still under way, at one step or another.
    Task<> interrupt(Operation<Message>& call) {
        for (std::size_t turns = below(4); turns > 0 && !call.ready(); --turns)
            co_await client_worker->sleep(0s);
        call.cancel();
    }

    std::mt19937_64 random_{setting("BELAY_TEST_SEED", 1)};
};
BELAY_ON_EVERY_VARIANT(Stress);

TEST_P(Stress, ManyCallsWithATenthCancelledGetNoWrongReplyAndLeaveNothingHeld) {
    total = setting("BELAY_TEST_CALLS", variant.on_library() ? 10'000 : 100'000);
    serve_calls();
    service->add("dawdle", [this](rpc::Request request) { return dawdle(std::move(request)); });
    {
        const Buffer source = patterned(*client_worker, largest_payload + mib, 1);
        TaskGroup callers(*client_worker);
        for (int count = 0; count < 256; ++count) callers.spawn(keep_calling(source));
        Operation<void> done = callers.join();
        ASSERT_TRUE(eventually([&] { return done.ready(); }, 25 * patience));
        get(std::move(done));
    }
    EXPECT_EQ(wrong, 0U);
    EXPECT_EQ(right + cancelled, total);
    EXPECT_GT(cancelled, total / 20);
    RecordProperty("cancelled", std::to_string(cancelled));

    // With the connection still open.
    until([&] {
        const auto empty = [](const Stats& stats) {
            return stats.leases + stats.operations_abandoned + stats.bytes_held + stats.bytes_allocated == 0;
        };
        return empty(client_worker->stats()) && empty(server_worker->stats()) &&
               service->stats().calls + service->stats().bytes == 0;
    });
}

}  // namespace
}  // namespace belay::test
