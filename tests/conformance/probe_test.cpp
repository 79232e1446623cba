// Rule F6: the handshake tries the path. The fault suite has networks that break it.

#include "support/fixture.hpp"

#include <cstring>

namespace belay::test {
namespace {

std::size_t whole_handshake_messages(std::string_view bytes) {
    constexpr std::size_t size_offset = 8, header_size = 12;
    std::size_t count = 0;
    for (std::uint32_t size = 0; bytes.size() >= header_size; ++count) {
        std::memcpy(&size, &bytes[size_offset], sizeof size);
        if (bytes.size() < header_size + size) break;
        bytes.remove_prefix(header_size + size);
    }
    return count;
}

BELAY_SUITE(F6Probe);

TEST_P(F6Probe, AServerThatAnswersButCannotBeReachedIsNotReportedAsConnected) {
    if (!variant.in_module()) GTEST_SKIP() << "this transport's path is one that the handshake itself takes";
    if (variant.all_devices) GTEST_SKIP() << "the client would go on to other pairs of ports";
    client_options.handshake_timeout = stretched(3s);
    connect();

    // The test passes the handshake on, and holds the server's answer back until its endpoint is dead.
    const Socket door = Socket::listening(test_host());
    const Socket to_server = Socket::connected(test_host(), port_of(listener.address()));
    Operation<Connection> connecting = client_worker->connect(address(door.port()));
    Socket to_client;
    until([&] { return static_cast<bool>(to_client = door.accept()); });
    for (const bool is_answer : {false, true}) {
        std::string request, reply;
        until([&] { return to_client.receive(request) && whole_handshake_messages(request) == 1; });
        to_server.send(request);
        until([&] { return to_server.receive(reply) && whole_handshake_messages(reply) == 1; });
        // A device answers without its worker, and a library only with it.
        if (is_answer && variant.on_library()) stall(server_worker);
        if (is_answer && !variant.on_library()) listener = {};
        to_client.send(reply);
    }
    EXPECT_TRUE(fails(std::move(connecting), {Errc::unsupported, "nothing got through"}));
    resume();
    EXPECT_TRUE(still_connected());
}

TEST_P(F6Probe, ItLeavesNothingForEitherUserToReceive) {
    connect();
    let_run();
    EXPECT_FALSE(client.try_receive() || server.try_receive());
    EXPECT_TRUE(still_connected());
}

}  // namespace
}  // namespace belay::test
