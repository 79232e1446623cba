// An echo call made twice: with messages, then with a one-sided write and read and no message at all.
#include "roles.hpp"

#include <belay/belay.hpp>

#include <iostream>

belay::Task<> client(belay::Worker& worker, belay::Connection server) {
    co_await server.send("hello by message");
    const belay::Message message = co_await server.receive();
    std::cout << "echoed: " << message.text() << '\n';

    // The request goes into memory that we ask for, and handing that back is what starts the call.
    const belay::Buffer request = worker.copy("hello by write and read");
    const belay::RemoteRegion inbox = co_await server.request_region(request.size());
    co_await server.write(request, inbox);
    co_await server.hand_back(inbox);

    // The reply waits in memory that the server offers.
    const belay::RemoteRegion outbox = co_await server.receive_region();
    const belay::Buffer reply = worker.allocate(outbox.size());
    co_await server.read(reply, outbox);
    std::cout << "echoed: " << reply.text() << '\n';
}

belay::Task<> server(belay::Worker& worker, belay::Connection client) {
    const belay::Message message = co_await client.receive();
    std::cout << "received: " << message.text() << '\n';
    co_await client.send(message.bytes());

    const belay::Buffer request = co_await client.receive_buffer();
    std::cout << "received: " << request.text() << '\n';
    co_await client.offer(request, {.access = belay::Access::read});
    co_await worker.settled(request);  // until the client has let go of it
}

int main(int argc, char** argv) { return run_role(argc, argv, server, client); }
