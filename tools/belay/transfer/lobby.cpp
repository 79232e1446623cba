#include "transfer/lobby.hpp"

#include "support/console.hpp"
#include "transfer/protocol.hpp"

#include <fmt/core.h>

#include <list>

namespace belay::cli {
namespace {

// A sender announces itself as soon as it has connected, so it is never the oldest of a crowd.
constexpr std::size_t most_silent_clients = 32;
constexpr Duration announcement_timeout = std::chrono::seconds(10);

void warn_of_stray(const Connection& client, std::string_view fault) {
    print_warning(fmt::format("ignoring the client at {}, which {}", client.info().peer, fault));
}

Task<> hear(Connection client, Promise<Arrival> first_sender) {
    const Result<Message> message = co_await client.receive().timeout(announcement_timeout).result();
    if (!message) {
        warn_of_stray(client,
                      message.error().code() == Errc::timed_out ? "says nothing" : "left without a word");
    } else if (std::optional<Description> description = parse_description(*message)) {
        first_sender.set(Arrival{client, std::move(*description)});
    } else {
        warn_of_stray(client, "is not `belay send`");
        tell_failure(client, "this is `belay receive`, which does not understand what it was sent");
    }
}

}  // namespace

Task<Arrival> wait_for_sender(Worker& worker, Listener listener) {
    Promise<Arrival> first_sender = worker.promise<Arrival>();
    Operation<Arrival> arrival = first_sender.operation();
    std::list<Operation<void>> hearings;
    for (;;) {
        Operation<Connection> client = listener.accept();
        co_await first_of(arrival, client);
        if (arrival.ready()) break;
        hearings.remove_if([](const Operation<void>& hearing) { return hearing.ready(); });
        if (hearings.size() == most_silent_clients) hearings.pop_front();
        hearings.push_back(worker.spawn(hear(std::move(client).take().value(), first_sender)));
    }
    listener = {};
    co_return std::move(arrival).take().value();
}

}  // namespace belay::cli
