// Rule F5, for peers that stall while connecting. The fault suite has firewalls and name servers.

#include "support/fixture.hpp"

namespace belay::test {
namespace {

class F5Connecting : public Conformance {
protected:
    void SetUp() override { BELAY_SKIP_IF_SIMULATED("plain socket"); }

    std::vector<Socket> crowd(std::size_t count, std::string_view words) const {
        std::vector<Socket> sockets(count);
        for (Socket& socket : sockets) {
            socket = Socket::connected(test_host(), port_of(listener.address()));
            socket.send(words);
        }
        return sockets;
    }
};
BELAY_ON_EVERY_VARIANT(F5Connecting);

TEST_P(F5Connecting, ACrowdThatSaysNothingOrStopsShortKeepsNobodyOut) {
    // At a second for each batch of silent clients, the real one would wait far beyond its timeout.
    server_options.max_handshakes = 4;
    server_options.handshake_timeout = stretched(4s);
    connect();
    const std::vector<Socket> silent = crowd(100, ""), halting = crowd(100, "BEL");
    Link late = link();
    EXPECT_TRUE(talks(late.client, late.server));
    EXPECT_TRUE(still_connected());
}

TEST_P(F5Connecting, ACrowdThatSaysNothingTakesNoneOfMaxConnections) {
    server_options.max_connections = 1;
    listen();
    const std::vector<Socket> silent = crowd(10, "");
    connect();
    EXPECT_TRUE(still_connected());
}

TEST_P(F5Connecting, ASilentServerDelaysNoOtherConnect) {
    listen();
    const Socket door = Socket::listening(test_host());
    std::vector<Operation<Connection>> stuck(8);
    for (Operation<Connection>& connecting : stuck) connecting = client_worker->connect(address(door.port()));
    connect();
    EXPECT_TRUE(still_connected());
    for (const Operation<Connection>& connecting : stuck) EXPECT_FALSE(connecting.ready());
}

}  // namespace
}  // namespace belay::test
