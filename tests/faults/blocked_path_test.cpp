// The network passes the handshake, and drops what the transport sends.

#include "faults/hosts.hpp"

namespace belay::test {
namespace {

class Firewall : public TwoHosts {
protected:
    void SetUp() override {
        TwoHosts::SetUp();
        if (!IsSkipped() && !variant.on_library()) GTEST_SKIP() << "this transport has no ports of its own";
    }

    // All else that the client's host sends goes to a hardware address that nobody has.
    void pass_only(int port) const {
        configure(Network::near,
                  "neighbour add 198.51.100.3 lladdr 02:00:00:00:00:01 dev near\n"
                  "route add default via 198.51.100.3 table 7\n"
                  "rule add preference 2 lookup 7\n"
                  "rule add preference 1 lookup main ipproto tcp dport " +
                      std::to_string(port));
    }
};

using F5Firewall = Firewall;
BELAY_ON_EVERY_VARIANT(F5Firewall);

TEST_P(F5Firewall, AClientBehindOneDelaysNoOtherClient) {
    set_both(&Options::handshake_timeout, 3 * patience);
    on_two_hosts([this] {
        const std::string where = start_server(variant.scheme() + "0.0.0.0:0");
        pass_only(port_of(where));
        const Process walled([&] {
            Worker worker(client_options);
            worker.run(worker.connect(where));
        });
        until(has_unanswered_connect);
        enter(Network::far);
        EXPECT_TRUE(echoes(variant.scheme() + host_port("127.0.0.1", port_of(where))));
        EXPECT_FALSE(walled.status());
    });
}

TEST_P(F5Firewall, AServerBehindOneDelaysNoOtherConnectionOfItsClient) {
    set_both(&Options::handshake_timeout, 3 * patience);
    on_two_hosts([this] {
        const std::string where = start_server(variant.scheme() + "198.51.100.2:0");
        pass_only(port_of(where));
        start();
        const Operation<Connection> stuck = client_worker->connect(where);
        until(has_unanswered_connect);
        connect();
        EXPECT_TRUE(still_connected());
        EXPECT_FALSE(stuck.ready());
    });
}

using F6Firewall = Firewall;
BELAY_ON_EVERY_VARIANT(F6Firewall);

TEST_P(F6Firewall, ConnectFailsAndSaysThatNothingGotThrough) {
    client_options.handshake_timeout = 3s;
    on_two_hosts([this] {
        const std::string where = start_server(variant.scheme() + "198.51.100.2:0");
        pass_only(port_of(where));
        start();
        EXPECT_TRUE(fails(client_worker->connect(where), {Errc::unsupported, "nothing got through"}));
    });
}

class F6BlockedRoce : public TwoHosts {
protected:
    void SetUp() override {
        if (variant.transport != "verbs") GTEST_SKIP() << "only verbs is chosen without being named";
        links_ = cuttable_links();
        if (links_.empty()) GTEST_SKIP() << "BELAY_TEST_CUTTABLE names no devices whose links may be cut";
        client_options.verbs.device = links_.front().device;
        server_options.verbs.device = links_.back().device;
        client_options.handshake_timeout = 10s;
        ASSERT_TRUE(set_cut(links_, true));
    }
    void TearDown() override {
        set_cut(links_, false);
        TwoHosts::TearDown();
    }

private:
    std::vector<DeviceLink> links_;
};
BELAY_ON_EVERY_VARIANT(F6BlockedRoce);

TEST_P(F6BlockedRoce, AnAddressWithoutASchemeFallsBackToTcpWithTheReason) {
    on_two_hosts([this] {
        const std::string where = start_server("198.51.100.2:0");
        start();
        client = get(client_worker->connect(where));
        EXPECT_EQ(client.info().transport, "tcp");
        EXPECT_TRUE(contains(client.info().reason, "not verbs: both ends have it, but nothing got through"));
        get(client.send("through"));
        EXPECT_EQ(receive_text(client), "through");
    });
}

TEST_P(F6BlockedRoce, OneThatNamesVerbsFailsAndTheServerSeesNothing) {
    listen();
    EXPECT_TRUE(
        fails(client_worker->connect(listener.address()), {Errc::unsupported, "nothing got through"}));
    EXPECT_FALSE(listener.accept().ready());
}

}  // namespace
}  // namespace belay::test
