// Hosts with several addresses, of which only some lead to the peer.

#include "faults/hosts.hpp"

namespace belay::test {
namespace {

class F6Addresses : public TwoHosts {
protected:
    std::string at(const std::string& host, int port = 0) const {
        return variant.scheme() + host_port(host, port);
    }
};
BELAY_ON_EVERY_VARIANT(F6Addresses);

TEST_P(F6Addresses, DataTakesTheHandshakesAddressThoughItIsNotTheInterfacesFirst) {
    on_two_hosts([this] {
        configure(Network::near,
                  "address flush dev near\n"
                  "address add 192.0.2.1/24 dev near\n"
                  "address add 198.51.100.1/24 dev near");
        configure(Network::far,
                  "address flush dev far\n"
                  "address add 203.0.113.2/24 dev far\n"
                  "address add 198.51.100.2/24 dev far");
        EXPECT_TRUE(echoes(at("198.51.100.2", port_of(start_server(at("0.0.0.0"))))));
    });
}

TEST_P(F6Addresses, AListenerOnBothFamiliesServesClientsOfEach) {
    on_two_hosts([this] {
        add_ipv6();
        const int port = port_of(start_server(at("::")));
        EXPECT_TRUE(echoes(at("198.51.100.2", port)));
        EXPECT_TRUE(echoes(at("2001:db8::2", port)));
        EXPECT_TRUE(echoes(at("::ffff:198.51.100.2", port)));
    });
}

TEST_P(F6Addresses, AListenerOnAWildcardGivesAnAddressThatAnotherHostReaches) {
    on_two_hosts([this] {
        add_ipv6();
        const std::string of_ipv4 = start_server(at("0.0.0.0")), of_ipv6 = start_server(at("::"));
        EXPECT_EQ(of_ipv4, at("198.51.100.2", port_of(of_ipv4)));
        EXPECT_EQ(of_ipv6, at("2001:db8::2", port_of(of_ipv6)));
        EXPECT_TRUE(echoes(of_ipv4));
        EXPECT_TRUE(echoes(of_ipv6));
        EXPECT_TRUE(
            fails(client_worker->connect(at("0.0.0.0", port_of(of_ipv4))), {Errc::refused, "wildcard"}));
    });
}

TEST_P(F6Addresses, ThatAddressIsOnTheInterfaceOfTheDefaultRoute) {
    on_two_hosts([this] {
        configure(Network::far,
                  "link add other type veth peer name unused\n"
                  "address add 203.0.113.2/24 dev other\n"
                  "link set other up\n"
                  "link set unused up\n"
                  "route add default via 203.0.113.1");
        enter(Network::far);
        until([] { return is_running("other"); });
        const std::string where = start_server(at("0.0.0.0"));
        EXPECT_EQ(where, at("203.0.113.2", port_of(where)));
    });
}

TEST_P(F6Addresses, AListenerThatSharesThatAddressIsOnTheWildcardToo) {
    on_two_hosts([this] {
        start();
        Listener first = server_worker->listen(at("0.0.0.0"), {.share_port = true, .first_on_port = true});
        listener = server_worker->listen(first.address(), {.share_port = true});
        EXPECT_EQ(listener.address(), first.address());
        first = {};
        Link by_loopback = link(at("127.0.0.1", port_of(listener.address())));
        EXPECT_TRUE(talks(by_loopback.client, by_loopback.server));
    });
}

}  // namespace
}  // namespace belay::test
