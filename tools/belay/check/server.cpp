#include "check/server.hpp"

#include "check/catalogue.hpp"
#include "check/protocol.hpp"
#include "support/console.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <list>

namespace belay::cli::check {
namespace {

// These bound what clients that stop half-way can hold. The oldest session makes way for a new one.
constexpr std::size_t most_sessions = 16;
constexpr Duration longest_session = std::chrono::hours(1);

struct Session {
    std::uint64_t id = 0;
    Connection control, peer;
    Operation<void> life;  // It is ready once the client has gone.
    std::unique_ptr<ListenerSide> side;
    Operation<void> step;

    // A close would wait for a client that may be stalled.
    ~Session() {
        peer.abort();
        control.abort();
    }
};

Task<> attend(Connection control, std::string description) {
    Result<void> sent = co_await control.send(description, description_tag).result();
    while (sent) {
        const Result<Message> gauge = co_await control.receive(TagFilter{gauge_tag.value}).result();
        if (!gauge) break;
        sent = co_await control.send("", gauge_tag).result();
    }
}

Task<> play(ListenerSide& side, const Trial* trial) {
    HalfResult result{Ending::unsupported, "this version of the listener does not know the step"};
    if (trial != nullptr) {
        const Result<void> half = co_await side.worker.spawn(trial->listener(side)).result();
        result = half ? HalfResult{Ending::finished, side.remark}
                      : result_of_failure(half.error(), side.waiting_for);
    }
    side.control.send(to_text(result), verdict_tag(side.step)).detach();
    if (result.ending == Ending::finished) {
        side.peer.send("", finished_tag).detach();
    } else {
        side.peer.abort();
    }
}

const Trial* trial_named(std::string_view claim) {
    const auto trial = std::ranges::find(all_trials(), claim, &Trial::claim);
    return trial != all_trials().end() ? &*trial : nullptr;
}

void begin_step(Worker& worker, Session& session, const Connection& client, const Greeting& greeting) {
    session.step = {};
    session.peer.abort();
    session.peer = client;
    session.side = std::make_unique<ListenerSide>(
        ListenerSide{{worker, client, session.control, greeting.step, greeting.bulk, greeting.path}});
    session.step = worker.spawn(play(*session.side, trial_named(greeting.claim)));
}

void turn_away(Connection client) {
    print_warning(fmt::format("ignoring the client at {}, which is in no session of `belay check`",
                              client.info().peer));
    client.send("this is `belay check --listen`, of protocol 1", refusal_tag).detach();
}

}  // namespace

Task<> serve_checks(Worker& worker, Listener listener, std::string description) {
    std::list<Session> sessions;
    for (;;) {
        Operation<Connection> arrival = listener.accept();
        while (!arrival.ready()) {
            Operation<void> pause =
                worker.sleep(sessions.empty() ? longest_session : std::chrono::seconds(1));
            co_await first_of(arrival, pause);
            sessions.remove_if([](const Session& session) { return session.life.ready(); });
        }
        const Connection client = std::move(arrival).take().value();
        const std::optional<Greeting> greeting = parse_greeting(client.info().greeting);
        if (greeting && greeting->step == 0) {
            if (sessions.size() == most_sessions) sessions.pop_front();
            Session& session = sessions.emplace_back();
            session.id = greeting->session;
            session.control = client;
            session.life = worker.spawn(attend(client, description)).timeout(longest_session);
            continue;
        }
        const auto session =
            greeting ? std::ranges::find(sessions, greeting->session, &Session::id) : sessions.end();
        if (session != sessions.end()) {
            begin_step(worker, *session, client, *greeting);
        } else {
            turn_away(client);
        }
    }
}

}  // namespace belay::cli::check
