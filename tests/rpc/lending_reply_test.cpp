#include "rpc/rig.hpp"

namespace belay::test {
namespace {

class LendingReply : public RpcOnEveryVariant {
protected:
    void SetUp() override {
        serve_calls();
        service->add("lend", std::bind_front(&LendingReply::lend, this));
        write_pattern(pool.mutable_bytes(), 1);
    }
    /// The reply echoes the request, and lends two pages of one buffer and all of another.
    Task<rpc::Reply> lend(rpc::Request request) const {
        const std::vector<Range> pages{{8 * kib, kib}, {0, kib}};
        co_return rpc::Reply(std::move(request.body))
            .lend({pool, pages, {.access = Access::read}})
            .lend({scratch, {.access = Access::write}});
    }
    void until_nothing_is_lent() {
        until([&] { return server_worker->stats().leases == 0 && service->stats().calls == 0; });
    }

    Buffer pool = adopted(16 * kib), scratch = adopted(kib);
};
BELAY_ON_EVERY_VARIANT(LendingReply);

TEST_P(LendingReply, ItsRegionsOutlastTheCallUntilTheyAreReleased) {
    for (const std::size_t size : {std::size_t{0}, kib, 100 * kib}) {
        rpc::Response response = get(caller.borrow("lend", pattern(size, 2)));
        EXPECT_TRUE(has_pattern(response.body.bytes(), size, 2));
        ASSERT_EQ(response.regions.size(), 2U);
        until([&] { return service->stats().calls == 0; });

        const Buffer copy = client_worker->allocate(2 * kib);
        get(caller.connection().read(copy, response.regions[0]));
        EXPECT_TRUE(same(copy.bytes().first(kib), pool.bytes().subspan(8 * kib, kib)));
        EXPECT_TRUE(same(copy.bytes().last(kib), pool.bytes().first(kib)));
        get(caller.connection().write(patterned(*client_worker, kib, size), response.regions[1]));
        response.regions.clear();
        until_nothing_is_lent();
        EXPECT_TRUE(has_pattern(scratch.bytes(), kib, size));
    }
    EXPECT_EQ(service->stats().answered, 3U);
}

TEST_P(LendingReply, APlainCallReleasesThem) {
    EXPECT_EQ(text_of(caller.call("lend", "body")), "body");
    until_nothing_is_lent();
    EXPECT_TRUE(get(caller.borrow("echo", "plain")).regions.empty());
}

TEST_P(LendingReply, CancellingAtAnyStepLeavesNothingLent) {
    for (const std::size_t size : {kib, 100 * kib}) {
        bool finished = false;
        for (int steps = 0; !finished; steps += 1 + (steps / 8)) {
            Operation<rpc::Response> call = caller.borrow("lend", pattern(size, 2));
            for (int step = 0; step < steps && !call.ready(); ++step) advance();
            finished = call.ready();
            call = {};
            EXPECT_TRUE(still_answers());
            until_nothing_is_lent();
        }
    }
}

TEST_P(LendingReply, OneThatCannotBeLentFailsItsCall) {
    scratch = {};
    EXPECT_TRUE(fails(caller.borrow("lend"), {Errc::invalid_argument, Effect::unknown}));
    until_nothing_is_lent();
    EXPECT_TRUE(has_failed(rpc::Client().borrow("lend"), Errc::invalid_argument));
}

}  // namespace
}  // namespace belay::test
