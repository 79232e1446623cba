// Host names with several addresses, and name servers that do not answer.

#include "faults/hosts.hpp"

#include <netinet/in.h>

namespace belay::test {
namespace {

class Names : public TwoHosts {
protected:
    static void set_names(const std::string& lines) {
        replace_file("/etc/nsswitch.conf", "hosts: files dns\n");
        replace_file("/etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n");
        replace_file("/etc/hosts", lines);
    }
    std::string named(const std::string& name, int port = 0) const {
        return variant.scheme() + host_port(name, port);
    }
};

using F6Names = Names;
BELAY_ON_EVERY_VARIANT(F6Names);

TEST_P(F6Names, AddressesThatRefuseOrAreSilentArePassedOverWithoutWaitingForThem) {
    client_options.handshake_timeout = 2 * patience;
    on_two_hosts([this] {
        set_names("127.0.0.1 node\n198.51.100.3 node\n203.0.113.1 node\n198.51.100.2 node\n");
        configure(Network::near, "neighbour add 198.51.100.3 lladdr 02:00:00:00:00:01 dev near");
        EXPECT_TRUE(echoes(named("node", port_of(start_server(named("198.51.100.2"))))));
    });
}

TEST_P(F6Names, AnAddressAtWhichSomethingElseAnswersIsPassedOver) {
    on_two_hosts([this] {
        set_names("127.0.0.1 node\n198.51.100.2 node\n");
        const int port = port_of(start_server(named("198.51.100.2")));
        server_options.secret = "another service's";
        start();
        listener = server_worker->listen(named("127.0.0.1", port));
        EXPECT_TRUE(echoes(named("node", port)));
    });
}

TEST_P(F6Names, IfNoneServesTheErrorTellsOfEach) {
    on_two_hosts([this] {
        set_names("127.0.0.1 node\n198.51.100.2 node\n");
        start();
        const Result<Connection> result = finish(client_worker->connect(named("node", 7471)));
        EXPECT_TRUE(failed(result, {Errc::refused, "127.0.0.1:7471"}));
        EXPECT_TRUE(failed(result, {Errc::refused, "198.51.100.2:7471"}));
    });
}

TEST_P(F6Names, AListenerTakesAllThatAreItsHostsAndGivesOneThatOthersReach) {
    on_two_hosts([this] {
        set_names("127.0.1.1 node\n203.0.113.1 node\n198.51.100.2 node\n");
        const std::string where = start_server(named("node"));
        EXPECT_EQ(where, named("198.51.100.2", port_of(where)));
        EXPECT_TRUE(echoes(where));
        enter(Network::far);
        EXPECT_TRUE(echoes(named("127.0.1.1", port_of(where))));
    });
}

using F5Names = Names;
BELAY_ON_EVERY_VARIANT(F5Names);

TEST_P(F5Names, ANameServerThatDoesNotAnswerDelaysNoOtherConnect) {
    on_two_hosts([this] {
        set_names("198.51.100.2 node\n");
        const int port = port_of(start_server(named("198.51.100.2")));
        const Socket name_server(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
        const sockaddr_in domain{AF_INET, htons(53), {htonl(INADDR_LOOPBACK)}, {}};
        ASSERT_EQ(::bind(name_server.fd(), reinterpret_cast<const sockaddr*>(&domain), sizeof domain), 0);

        start();
        std::vector<Operation<Connection>> stuck(16);
        for (Operation<Connection>& connecting : stuck)
            connecting = client_worker->connect(named("unknown.test", port));
        std::string queries;
        until([&] { return name_server.receive(queries) && !queries.empty(); });
        EXPECT_TRUE(echoes(named("node", port)));
        for (const Operation<Connection>& connecting : stuck) EXPECT_FALSE(connecting.ready());
    });
}

}  // namespace
}  // namespace belay::test
