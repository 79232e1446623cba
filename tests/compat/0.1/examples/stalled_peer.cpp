// A write times out against a stalled peer, and its buffer is held until that is safe.
// Then the peer revokes its lease, and a late write is refused.
#include "roles.hpp"

#include <belay/belay.hpp>

#include <chrono>
#include <iostream>
#include <thread>

using namespace std::chrono_literals;

constexpr std::size_t size = 1 << 20;

belay::Task<> client(belay::Worker& worker, belay::Connection server) {
    const belay::Message token = co_await server.receive();
    const belay::RemoteRegion region = co_await server.open(token.load<belay::Token>());
    co_await server.send("opened");
    co_await server.receive();  // "stalling"

    const belay::Buffer data = worker.allocate(size);
    data.store('A');
    const belay::Result<void> slow = co_await server.write(data, region).timeout(100ms).result();
    std::cout << "the first write: " << (slow ? "landed" : slow.error().message()) << '\n';
    // We are free to go on, but the transport may still be reading the buffer, so it refuses changes.
    std::cout << "its buffer is " << (data.busy() ? "busy" : "free") << '\n';
    co_await worker.settled(data);
    std::cout << "once the server is back, it is " << (data.busy() ? "busy" : "free") << '\n';

    co_await server.send("settled");
    co_await server.receive();  // "revoked"
    data.store('B');
    const belay::Result<void> late = co_await server.write(data, region).result();
    std::cout << "the late write: " << (late ? "landed" : late.error().message()) << '\n';
    co_await server.send("done");
}

belay::Task<> server(belay::Worker& worker, belay::Connection client) {
    // A native write needs nothing from us, so only one on the checked path can be held up by a stall.
    const belay::Buffer memory = worker.allocate(size);
    belay::Lease lease = co_await client.lend(memory, {.path = belay::Path::checked});
    const belay::Token token = lease.token();
    co_await client.send(token.bytes);
    co_await client.receive();  // "opened"

    co_await client.send("stalling");
    std::cout << "stalling for two seconds\n";
    std::this_thread::sleep_for(2s);  // blocks the whole worker, as a bug or a debugger would

    co_await client.receive();  // "settled"
    co_await lease.revoke();    // from here on, nothing can land
    memory.store('S');
    co_await client.send("revoked");
    co_await client.receive();  // "done"
    std::cout << "after the late write, the memory is " << (memory.load<char>() == 'S' ? "intact" : "damaged")
              << '\n';
}

int main(int argc, char** argv) { return run_role(argc, argv, server, client); }
