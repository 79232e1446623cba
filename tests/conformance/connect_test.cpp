// Addresses, the handshake, the choice of transport, and bad input.

#include "support/fixture.hpp"

#include <cstdlib>

namespace belay::test {
namespace {

std::string without_scheme(const Listener& listener) {
    return host_port(test_host(), port_of(listener.address()));
}

// The start of every handshake message.
std::string greeting(char version, std::uint32_t body_length = 0) {
    std::string bytes("BELAY\0", 6);
    bytes += {version, '\0'};
    for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(body_length >> shift);
    return bytes;
}

BELAY_SUITE(Connecting);

TEST_P(Connecting, InfoDescribesTheConnection) {
    connect();
    for (const Connection& end : {client, server}) {
        EXPECT_EQ(end.info().transport, variant.transport);
        EXPECT_EQ(end.info().devices.empty(), !variant.rdma && end.rails().empty());
        EXPECT_FALSE(end.info().reason.empty());
        EXPECT_GT(port_of(end.info().peer), 0);
    }
    EXPECT_EQ(port_of(client.info().peer), port_of(listener.address()));
    EXPECT_EQ(client_worker->stats().connections, 1U);
}

TEST_P(Connecting, ManyConnectionsAtOnceStayApart) {
    listen();
    std::vector<Operation<Connection>> connects(8);
    for (auto& connect : connects) connect = client_worker->connect(listener.address());
    std::vector<Connection> clients(connects.size());
    for (std::size_t i = 0; i < clients.size(); ++i) {
        clients[i] = get(std::move(connects[i]));
        get(clients[i].send(std::to_string(i)));
    }
    for (std::size_t i = 0; i < clients.size(); ++i) {
        Connection accepted = get(listener.accept());
        get(accepted.send(receive_text(accepted)));
    }
    for (std::size_t i = 0; i < clients.size(); ++i) EXPECT_EQ(receive_text(clients[i]), std::to_string(i));
}

TEST_P(Connecting, AWorkerCanConnectToItself) {
    listen();
    client = get(server_worker->connect(listener.address()));
    server = get(listener.accept());
    EXPECT_TRUE(still_connected());
    const Buffer memory = server_worker->allocate(64);
    const Loan loan = share(memory);
    get(client.write(patterned(*server_worker, 64, 1), loan.region));
    EXPECT_TRUE(has_pattern(memory.bytes(), 64, 1));
}

TEST_P(Connecting, IPv6AndHostNamesWork) {
    if (variant.rdma) GTEST_SKIP() << "no RDMA device has a loopback address";
    start();
    for (const std::string host : {"localhost", "::1"}) {
        if (!Socket::bound(host)) GTEST_SKIP() << "this machine has no " << host;
        listener = server_worker->listen(variant.scheme() + host_port(host, 0));
        Link by_host = link(variant.scheme() + host_port(host, port_of(listener.address())));
        EXPECT_TRUE(talks(by_host.client, by_host.server));
        EXPECT_EQ(link().client.info().transport, variant.transport);
    }
}

TEST_P(Connecting, OnlyTheSameSecretIsLetIn) {
    server_options.secret = "open sesame";
    for (const char* wrong : {"", "open sesame!"}) {
        client_options.secret = wrong;
        listen();
        EXPECT_TRUE(fails(client_worker->connect(listener.address()), {Errc::unauthorized, "secret"}));
        EXPECT_FALSE(listener.accept().ready());
        client_worker.reset();
    }
    client_options.secret = server_options.secret;
    connect();
    EXPECT_TRUE(still_connected());
}

TEST_P(Connecting, AClientWithASecretRefusesAServerWithout) {
    client_options.secret = "open sesame";
    listen();
    EXPECT_TRUE(fails(client_worker->connect(listener.address()), Errc::unauthorized));
}

TEST_P(Connecting, BeyondMaxConnectionsIsRefused) {
    server_options.max_connections = 1;
    connect();
    EXPECT_TRUE(fails(client_worker->connect(listener.address()), {Errc::refused, "max_connections"}));
    EXPECT_TRUE(still_connected());
    client = server = {};
    until([&] { return server_worker->stats().connections == 0; });
    EXPECT_TRUE(link().client);
}

TEST_P(Connecting, OneThatEndedUnacceptedCountsAgainstMaxConnectionsOnAnyListener) {
    server_options.max_connections = 3;
    connect();
    Listener other = server_worker->listen(address());
    for (const Listener* door : {&listener, &other}) {
        Connection brief = get(client_worker->connect(door->address()));
        get(brief.send("unread"));
        get(brief.close());
        until([&] { return server_worker->stats().connections == 1; });
    }
    EXPECT_TRUE(fails(client_worker->connect(listener.address()), {Errc::refused, "max_connections"}));
    Connection late = get(other.accept());
    EXPECT_EQ(receive_text(late), "unread");
    EXPECT_TRUE(finish(client_worker->connect(listener.address())));
}

TEST_P(Connecting, DestroyingAListenerFreesThePortAndClosesWhatWasNotAccepted) {
    connect();
    Connection unaccepted = get(client_worker->connect(listener.address()));
    get(unaccepted.request_region(1));
    const std::string where = listener.address();
    listener = {};
    EXPECT_TRUE(fails(unaccepted.receive(), Errc::closed));
    EXPECT_TRUE(still_connected());
    listener = server_worker->listen(where);
    EXPECT_TRUE(link().client);
}

TEST_P(Connecting, ListenersCanShareAPort) {
    start();
    const Listener first = server_worker->listen(address(), {.share_port = true});
    const Listener second = client_worker->listen(first.address(), {.share_port = true});
    EXPECT_EQ(second.address(), first.address());
    EXPECT_TRUE(finish(client_worker->connect(first.address())));
}

TEST_P(Connecting, TheFirstOnASharedPortNeedsItFreeAndLetsOthersJoin) {
    constexpr ListenOptions first{.share_port = true, .first_on_port = true};
    start();
    Listener founder = server_worker->listen(address(), first);
    const std::string where = founder.address();
    EXPECT_TRUE(throws([&] { client_worker->listen(where, first); }, {Errc::refused, "in use"}));
    EXPECT_TRUE(throws([&] { client_worker->listen(where); }, {Errc::refused, "in use"}));
    listener = server_worker->listen(where, {.share_port = true});
    founder = {};
    EXPECT_TRUE(throws([&] { client_worker->listen(where, first); }, {Errc::refused, "in use"}));
    EXPECT_TRUE(link().client);
}

class TransportChoice : public Conformance {
protected:
    void SetUp() override { BELAY_SKIP_IF_SIMULATED("second transport to choose"); }
};
BELAY_ON_EVERY_VARIANT(TransportChoice);

TEST_P(TransportChoice, OneHostMeansSharedMemory) {
    start();
    listener = server_worker->listen(host_port(test_host(), 0));
    const Link made = link();
    EXPECT_EQ(made.client.info().transport, "shm");
    EXPECT_EQ(made.server.info().transport, "shm");
    EXPECT_FALSE(made.client.info().reason.empty());
}

TEST_P(TransportChoice, AClientsSchemeDecides) {
    start();
    listener = server_worker->listen(host_port(test_host(), 0));
    Link made = link(address(port_of(listener.address())));
    EXPECT_EQ(made.server.info().transport, variant.transport);
    EXPECT_TRUE(talks(made.client, made.server));
}

TEST_P(TransportChoice, AListenersSchemeDecidesAndTheReasonSaysWhyNotAnEarlierOne) {
    listen();
    Link made = link(without_scheme(listener));
    EXPECT_EQ(made.client.info().transport, variant.transport);
    EXPECT_TRUE(contains(made.client.info().reason, "shm"));
    EXPECT_TRUE(talks(made.client, made.server));
}

TEST_P(TransportChoice, TheEnvironmentDecidesOnlyForAddressesWithoutAScheme) {
    start();
    listener = server_worker->listen(host_port(test_host(), 0));
    ::setenv("BELAY_TRANSPORT", variant.transport.c_str(), 1);
    const Link made = link(without_scheme(listener));
    EXPECT_EQ(made.client.info().transport, variant.transport);
    EXPECT_TRUE(contains(made.client.info().reason, "BELAY_TRANSPORT"));
    const std::string other = variant.transport == "tcp" ? "shm" : "tcp";
    EXPECT_EQ(link(other + "://" + without_scheme(listener)).client.info().transport, other);

    listener = server_worker->listen(host_port(test_host(), 0));
    ::unsetenv("BELAY_TRANSPORT");
    EXPECT_EQ(link(without_scheme(listener)).client.info().transport, variant.transport);
}

TEST_P(TransportChoice, ANamedTransportNeverFallsBack) {
    start();
    const std::string other = variant.transport == "tcp" ? "shm" : "tcp";
    listener = server_worker->listen(other + "://" + host_port(test_host(), 0));
    const Expected refusal(Errc::unsupported, variant.transport);
    EXPECT_TRUE(fails(client_worker->connect(address(port_of(listener.address()))), refusal));
    ::setenv("BELAY_TRANSPORT", variant.transport.c_str(), 1);
    EXPECT_TRUE(fails(client_worker->connect(without_scheme(listener)), refusal));
    EXPECT_FALSE(listener.accept().ready());
}

BELAY_SUITE(BadInput);

TEST_P(BadInput, AMalformedAddressIsAnInvalidArgument) {
    start();
    // A port of our own, in case one of these is taken for a good address.
    const Socket ours = Socket::bound("127.0.0.1");
    const std::string port = std::to_string(ours.port());
    const std::string scheme = variant.scheme();
    const std::vector<std::string> addresses = {std::string(),
                                                scheme,
                                                scheme + "127.0.0.1",
                                                scheme + "127.0.0.1:",
                                                scheme + "127.0.0.1:" + port + "x",
                                                scheme + "127.0.0.1:-" + port,
                                                scheme + "127.0.0.1:" + std::to_string(65536 + ours.port()),
                                                scheme + "[::1:" + port,
                                                scheme + "[::1]" + port,
                                                "pigeon://127.0.0.1:" + port};
    for (const std::string& bad : addresses) {
        EXPECT_TRUE(throws([&] { server_worker->listen(bad); }, Errc::invalid_argument)) << bad;
        EXPECT_TRUE(fails(client_worker->connect(bad), Errc::invalid_argument)) << bad;
    }
}

TEST_P(BadInput, APortInUseIsNamed) {
    listen();
    const int port = port_of(listener.address());
    EXPECT_TRUE(throws([&] { client_worker->listen(address(port)); }, {Errc::refused, "in use"}));
    EXPECT_TRUE(throws([&] { client_worker->listen(address(port)); }, {Errc::refused, std::to_string(port)}));
    EXPECT_TRUE(link().client);
}

TEST_P(BadInput, NobodyListeningIsRefused) {
    start();
    const Socket unused = Socket::bound(test_host());
    EXPECT_TRUE(fails(client_worker->connect(address(unused.port())),
                      {Errc::refused, std::to_string(unused.port())}));
}

TEST_P(BadInput, EmptyHandlesAreInvalidArguments) {
    connect();
    const Buffer buffer = client_worker->allocate(8);
    const RemoteRegion region = get(client.request_region(8, {.access = Access::all}));
    const auto rejected = [](auto... operations) {
        int position = 0;
        for (const Check& check : {has_failed(std::move(operations), Errc::invalid_argument)...}) {
            EXPECT_TRUE(check) << "call " << position;
            ++position;
        }
    };
    Connection none;
    rejected(none.send("x"), none.send(buffer), none.send(std::span(&buffer, 1)), none.receive(),
             none.receive(TagFilter{}), none.write(buffer, region), none.read(buffer, region),
             none.write_segments(buffer, region, {}), none.read_segments(buffer, region, {}),
             none.fetch_add(region, 1), none.compare_exchange(region, 0, 1), none.flush(), none.lend(buffer),
             none.lend_pages(buffer, {}), none.open(Token{}), none.offer(buffer), none.receive_region(),
             none.request_region(8), none.hand_back(region), none.receive_buffer(), none.notification(),
             none.close());
    none.abort();
    EXPECT_TRUE(none.info().transport.empty());

    rejected(client.send(Buffer()), client.send(std::array{buffer, Buffer()}), client.write({}, region),
             client.write(buffer, {}), client.read({}, region), client.read(buffer, {}),
             client.fetch_add({}, 1), client.compare_exchange({}, 0, 1), client.lend({}),
             client.lend_pages({}, {}), client.offer({}), client.hand_back({}));
    rejected(Lease().revoke(), Lease().ended(), Lease().notification(), Listener().accept());
    EXPECT_TRUE(throws([] { RemoteRegion().slice(0, 0); }, Errc::invalid_argument));
    EXPECT_TRUE(still_connected());
}

class BadPeer : public OverTcp {
protected:
    // Connects to a server that answers the client's greeting with `answer`.
    Result<Connection> connect_to_impostor(const std::string& answer) {
        start();
        const Socket door = Socket::listening(test_host());
        Operation<Connection> connect = client_worker->connect(address(door.port()));
        Socket peer;
        until([&] { return static_cast<bool>(peer = door.accept()); });
        heard.clear();
        until([&] { return peer.receive(heard) && heard.size() >= greeting(1).size(); });
        peer.send(answer);
        return finish(std::move(connect));
    }
    // Says `words` to the listener, and waits to be hung up on.
    void visit(const std::string& words) {
        const Socket peer = Socket::connected(test_host(), port_of(listener.address()));
        peer.send(words);
        heard.clear();
        until([&] { return !peer.receive(heard); });
    }

    std::string heard;
};

TEST_F(BadPeer, AServerThatIsNotBelayIsIncompatible) {
    EXPECT_TRUE(
        failed(connect_to_impostor("HTTP/1.1 400 Bad Request\r\n\r\n"), {Errc::incompatible_peer, "Belay"}));
    EXPECT_TRUE(heard.starts_with(greeting(1).substr(0, 8)));
}

TEST_F(BadPeer, AServerWithAnotherWireVersionIsIncompatible) {
    const Result<Connection> result = connect_to_impostor(greeting(99));
    EXPECT_TRUE(failed(result, {Errc::incompatible_peer, "version"}));
    EXPECT_TRUE(failed(result, {Errc::incompatible_peer, "99"}));
}

TEST_F(BadPeer, ASilentServerTimesOutAndNeverHearsTheSecret) {
    client_options.handshake_timeout = 500ms;
    client_options.secret = "open sesame";
    EXPECT_TRUE(failed(connect_to_impostor(""), Errc::timed_out));
    EXPECT_FALSE(contains(heard, client_options.secret));
}

TEST_F(BadPeer, ClientsThatAreNotBelayAreTurnedAwayAndHarmNothing) {
    connect();
    const Operation<Connection> accept = listener.accept();
    visit("GET / HTTP/1.1\r\n\r\n");
    visit(greeting(1, 0xffffffff));
    visit(greeting(1, 3) + "abc");
    visit(greeting(99));
    EXPECT_TRUE(heard.starts_with(greeting(1).substr(0, 8))) << "so that it can tell its user our version";
    EXPECT_FALSE(accept.ready());
    EXPECT_TRUE(still_connected());
}

TEST_F(BadPeer, SilentClientsCannotHoldTheListener) {
    server_options.handshake_timeout = 500ms;
    server_options.max_handshakes = 2;
    listen();
    std::array<Socket, 3> silent;
    for (Socket& peer : silent) peer = Socket::connected(test_host(), port_of(listener.address()));
    for (const Socket& peer : silent) until([&] { return !peer.receive(heard); });
    connect();
    EXPECT_TRUE(still_connected());
}

using BadTransport = OverTcp;

TEST_F(BadTransport, AnUnknownNameInTheEnvironmentIsNamed) {
    start();
    ::setenv("BELAY_TRANSPORT", "pigeon", 1);
    EXPECT_TRUE(
        throws([&] { server_worker->listen("127.0.0.1:0"); }, {Errc::invalid_argument, "BELAY_TRANSPORT"}));
}

TEST_F(BadTransport, VerbsOnAnAddressThatNoDeviceHasIsUnsupported) {
    start();
    listener = server_worker->listen("127.0.0.1:0");
    const std::string insisting = "verbs://" + host_port("127.0.0.1", port_of(listener.address()));
    EXPECT_TRUE(fails(client_worker->connect(insisting), {Errc::unsupported, "verbs"}));
}

}  // namespace
}  // namespace belay::test
