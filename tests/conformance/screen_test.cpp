// Looking at a client before it is admitted.

#include "support/fixture.hpp"

namespace belay::test {
namespace {

Task<Result<void>> admit_friends(const Applicant& applicant) {
    if (applicant.greeting == "crash") throw std::runtime_error("a private matter");
    if (applicant.greeting.empty()) co_return Error(Errc::unauthorized, "say who you are");
    if (!applicant.greeting.starts_with("friend")) co_return Error(Errc::invalid_argument, "not today");
    co_return {};
}

class Screening : public Conformance {
protected:
    Operation<Connection> greet(std::string_view greeting) {
        return client_worker->connect_with(listener.address(), greeting);
    }
    /// Has the screen wait for `verdict`. `judging` is alive for as long as its task is.
    void screen_slowly(const Promise<void>& verdict) {
        listener.screen(std::bind_front(&Screening::await_verdict, this, verdict));
    }
    Task<Result<void>> await_verdict(Promise<void> verdict, const Applicant& applicant) {
        const auto peer = std::make_shared<std::string>(applicant.peer);
        judging = peer;
        co_return co_await verdict.operation().result();
    }

    std::weak_ptr<std::string> judging;
};
BELAY_ON_EVERY_VARIANT(Screening);

TEST_P(Screening, ARejectedClientIsToldWhyAndIsNeverAccepted) {
    set_both(&Options::secret, "shared");
    int thrown = 0;
    server_options.on_unhandled_exception = [&thrown](const std::exception_ptr&) { ++thrown; };
    listen();
    listener.screen(admit_friends);
    Operation<Connection> accept = listener.accept();
    EXPECT_TRUE(fails(client_worker->connect(listener.address()), {Errc::unauthorized, "say who you are"}));
    EXPECT_TRUE(fails(greet("stranger"), {Errc::refused, "not today"}));
    EXPECT_TRUE(fails(greet("crash"), {Errc::refused, "Screen threw"}));
    until([&] { return thrown == 1; });
    EXPECT_FALSE(accept.ready());
    EXPECT_EQ(server_worker->stats().connections, 0U);

    const std::string greeting = "friend" + std::string(1018, '\0');
    client = get(greet(greeting));
    server = get(std::move(accept));
    EXPECT_EQ(server.info().greeting, greeting);
    EXPECT_TRUE(still_connected());
    EXPECT_TRUE(has_failed(greet(greeting + "!"), Errc::too_large));
}

TEST_P(Screening, MayTakeItsTime) {
    listen();
    Promise<void> verdict = server_worker->promise<void>();
    screen_slowly(verdict);
    Operation<Connection> connect = greet("");
    until([&] { return !judging.expired(); });
    const std::string peer = *judging.lock();
    let_run();
    EXPECT_FALSE(connect.ready());
    verdict.set();
    client = get(std::move(connect));
    EXPECT_EQ(get(listener.accept()).info().peer, peer);
}

TEST_P(Screening, IsCancelledWithItsListener) {
    listen();
    screen_slowly(server_worker->promise<void>());
    Operation<Connection> connect = greet("hello");
    until([&] { return !judging.expired(); });
    listener = {};
    EXPECT_TRUE(judging.expired());
    EXPECT_FALSE(finish(std::move(connect)));
}

TEST_P(Screening, C5AClientThatGivesUpMeanwhileIsNeverAccepted) {
    listen();
    Promise<void> verdict = server_worker->promise<void>();
    screen_slowly(verdict);
    Operation<Connection> connect = greet("hello");
    until([&] { return !judging.expired(); });
    connect = {};
    verdict.set();
    const Operation<Connection> accept = listener.accept();
    until([&] { return judging.expired(); });
    let_run();
    EXPECT_FALSE(accept.ready());
}

}  // namespace
}  // namespace belay::test
