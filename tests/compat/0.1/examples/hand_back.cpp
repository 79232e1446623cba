// The client asks the server for memory, writes a value into it and hands it back.
#include "roles.hpp"

#include <belay/belay.hpp>

#include <cstdint>
#include <iostream>

belay::Task<> client(belay::Worker& worker, belay::Connection server) {
    const belay::Buffer value = worker.allocate(sizeof(std::uint64_t));
    value.store<std::uint64_t>(42);

    const belay::RemoteRegion region = co_await server.request_region(value.size());
    co_await server.write(value, region);
    co_await server.hand_back(region);
    std::cout << "wrote 42 into the server's memory\n";
}

belay::Task<> server(belay::Worker& /*worker*/, belay::Connection client) {
    // The library has served the request. By the time the memory shows here, the client cannot touch it.
    const belay::Buffer memory = co_await client.receive_buffer();
    std::cout << "the client wrote " << memory.load<std::uint64_t>() << '\n';
}

int main(int argc, char** argv) { return run_role(argc, argv, server, client); }
