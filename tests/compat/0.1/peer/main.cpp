// One end of a conversation that uses all of wire version 1. The other end may have another version of Belay.
//
//   peer server|client ADDRESS checked|native|automatic SCENARIO...
//
// Each scenario has a connection of its own. The environment's BELAY_SECRET is the secret. The exit status is
// 1 if the other end said something wrong, and 100 more than its Errc for an error from the library.
#include "peer.hpp"

#include <iostream>

namespace peer {

const Scenario& scenario_named(std::string_view name) {
    for (const Scenario* scenario : {&nothing, &messages, &leases, &pages, &atomics, &offers, &credit, &calls,
                                     &stream, &bulk, &unattended}) {
        if (scenario->name == name) return *scenario;
    }
    throw Exception(Error(Errc::invalid_argument, "there is no such scenario"));
}

Task<> play(Worker& worker, Listener& listener, std::string_view address, Path path,
            const Scenario& scenario) {
    Operation<Connection> connecting = listener ? listener.accept() : worker.connect(address);
    Connection connection = co_await connecting;
    End end{worker, connection, path};
    if (listener) {
        co_await scenario.server(end);
        co_await expect_failure(connection.receive_region(), Errc::closed);  // no client offers one
    } else {
        co_await scenario.client(end);
    }
    co_await connection.close();
    std::cout << scenario.name << " passed over " << connection.info().transport << std::endl;
}

}  // namespace peer

int main(int argc, char** argv) try {
    using namespace peer;
    const std::vector<std::string_view> arguments(argv, argv + argc);
    if (argc < 5) {
        std::cerr << "usage: peer server|client ADDRESS checked|native|automatic SCENARIO...\n";
        return 2;
    }
    const std::string_view role = arguments[1], address = arguments[2];
    const Path path = arguments[3] == "checked"  ? Path::checked
                      : arguments[3] == "native" ? Path::native
                                                 : Path::automatic;
    const auto names = std::span(arguments).subspan(4);

    Options options;
    options.polling = Polling::blocking;
    options.handshake_timeout = 60s;  // these three allow for a loaded machine, and for an emulated one
    options.peer_timeout = 60s;
    options.revoke_grace = 60s;
    options.tcp.piece_size = 4096;
    if (const char* secret = std::getenv("BELAY_SECRET")) options.secret = secret;
    for (const std::string_view name : names) scenario_named(name).configure(options);

    Worker worker(options);
    Listener listener;
    if (role == "server") {
        listener = worker.listen(address);
        std::cout << "listening on " << listener.address() << std::endl;
    }
    for (const std::string_view name : names) {
        worker.run(worker.spawn(play(worker, listener, address, path, scenario_named(name))).timeout(120s));
    }
} catch (const belay::Exception& exception) {
    std::cerr << exception.what() << '\n';
    return 100 + exception.code().value();
}
