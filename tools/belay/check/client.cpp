#include "check/client.hpp"

#include "support/failure.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>

namespace belay::cli::check {
namespace {

std::uint64_t random_session() {
    std::random_device source;
    return std::uniform_int_distribution<std::uint64_t>()(source);
}

Outcome judge(const HalfResult& here, const HalfResult& there) {
    const Ending worst = std::max(here.ending, there.ending);
    if (worst == Ending::finished) {
        const bool both = !here.text.empty() && !there.text.empty();
        return {.remark = there.text + (both ? "; " : "") + here.text};
    }
    Outcome outcome{.verdict = worst == Ending::unsupported ? Verdict::not_tried : Verdict::failed};
    // A half that was only deserted may still know why the connection broke.
    const auto matters = [&](const HalfResult& half) {
        return half.ending == worst || (half.ending != Ending::finished && worst == Ending::failed);
    };
    if (matters(here)) outcome.causes.push_back("here: " + here.text);
    if (matters(there)) outcome.causes.push_back("at the listener: " + there.text);
    return outcome;
}

}  // namespace

Client::Client(std::string address, const std::string& secret, Path path, Duration limit)
    : address_(std::move(address)),
      control_worker_({.secret = secret}),
      trial_worker_({.secret = secret}),
      greeting_{.session = random_session(), .path = path} {
    try {
        control_worker_.run(begin_session().timeout(limit));
    } catch (const Exception& exception) {
        if (exception.code() != Errc::timed_out || !control_) throw;
        throw Failure(
            ExitCode::peer,
            fmt::format("the peer at {} is stalled, or is not `belay check --listen`", info().peer));
    }
    // A step whose connection fell back to another transport would speak for the wrong one.
    if (address_.find("://") == std::string::npos)
        address_ = fmt::format("{}://{}", info().transport, address_);
}

Task<> Client::begin_session() {
    const std::string greeting = to_text(greeting_);
    control_ = co_await control_worker_.connect_with(address_, greeting);
    const Message first = co_await control_.receive();
    if (first.tag() != description_tag.value) {
        throw Failure(ExitCode::peer,
                      fmt::format("the peer at {} is not `belay check --listen`, or is of another version",
                                  info().peer));
    }
    description_ = first.text();

    // Transfers are as large as they can be without making a slow link miss the time limit.
    constexpr Duration long_enough = std::chrono::milliseconds(5);
    co_await time_message(smallest_bulk);  // The first may register memory.
    const Duration round_trip = co_await time_message(0);
    for (; greeting_.bulk < largest_bulk; greeting_.bulk *= 4) {
        const Duration first_try = co_await time_message(greeting_.bulk);
        if (first_try - round_trip < long_enough) continue;
        const Duration second_try = co_await time_message(greeting_.bulk);
        if (second_try - round_trip >= long_enough) break;
    }
}

Task<Duration> Client::time_message(std::size_t size) {
    const Buffer message = control_worker_.allocate(size);
    const Clock::time_point start = Clock::now();
    co_await control_.send(message, gauge_tag);
    co_await control_.receive(TagFilter{gauge_tag.value});
    co_return Clock::now() - start;
}

Task<> Client::play(const Trial& trial, ClientSide& side) {
    const std::string greeting = to_text(greeting_);
    side.waiting_for = "its connection";
    Result<Connection> connection = co_await trial_worker_.connect_with(address_, greeting).result();
    if (!connection) throw Violation("cannot connect: " + connection.error().message());
    side.peer = *connection;
    side.waiting_for = {};
    co_await trial.client(side);
    // The listener's half may still need this worker. It ends with this message, or else with the connection.
    side.waiting_for = "the listener's half";
    static_cast<void>(co_await side.peer.receive(TagFilter{finished_tag.value}).result());
}

HalfResult Client::hear_verdict(Clock::time_point deadline) {
    try {
        const Message verdict = control_worker_.run(
            control_.receive(TagFilter{verdict_tag(greeting_.step).value}).timeout(deadline - Clock::now()));
        return parse_half_result(verdict.text());
    } catch (const Exception& exception) {
        return {Ending::failed, fmt::format("no verdict came: {}", exception.what())};
    }
}

Outcome Client::run(const Trial& trial, Duration limit) {
    if (limit <= Duration::zero())
        return {.verdict = Verdict::failed, .causes = {"no time was left; raise --timeout"}};
    ++greeting_.step;
    greeting_.claim = trial.claim;
    const Clock::time_point start = Clock::now();
    const Duration for_halves = limit - (limit / 8);  // The rest is for the verdict.
    ClientSide side{{trial_worker_, {}, control_, greeting_.step, greeting_.bulk, greeting_.path},
                    control_worker_,
                    start + for_halves};

    HalfResult here;
    try {
        trial_worker_.run(play(trial, side).timeout(for_halves));
        here.text = side.remark;
    } catch (...) {
        here = result_of_failure(Error(std::current_exception()), side.waiting_for);
    }

    const bool connected = static_cast<bool>(side.peer);
    if (here.ending != Ending::finished) side.give_up();
    const HalfResult there = connected ? hear_verdict(start + limit) : HalfResult();
    side.peer.abort();

    Outcome outcome = judge(here, there);
    outcome.measurement = side.measurement;
    return outcome;
}

}  // namespace belay::cli::check
