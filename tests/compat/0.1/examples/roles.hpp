// The main() that the examples share. Run each as two processes:
//
//     example_echo server 127.0.0.1:7471
//     example_echo client 127.0.0.1:7471
//
// Put shm://, tcp:// or verbs:// in front of the address to insist on a transport.
#pragma once

#include <belay/belay.hpp>

#include <exception>
#include <iostream>
#include <string_view>

using Role = belay::Task<>(belay::Worker&, belay::Connection);

inline belay::Connection accept_one(belay::Worker& worker, std::string_view address) {
    belay::Listener listener = worker.listen(address);
    std::cout << "listening on " << listener.address() << '\n';
    return worker.run(listener.accept());
}

inline int run_role(int argc, char** argv, Role server, Role client) try {
    const std::string_view role = argc == 3 ? argv[1] : "";
    if (role != "server" && role != "client") {
        std::cerr << "usage: " << argv[0] << " server|client HOST:PORT\n";
        return 2;
    }
    std::cout << std::unitbuf;

    belay::Worker worker;
    if (role == "server") {
        worker.run(server(worker, accept_one(worker, argv[2])));
    } else {
        const belay::Connection connection = worker.run(worker.connect(argv[2]));
        std::cout << "connected over " << connection.info().transport << '\n';
        worker.run(client(worker, connection));
    }
    return 0;  // ~Worker closes the connection, and delivers what is still on its way
} catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
}
