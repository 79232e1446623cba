// Rule F1 on a kernel whose TCP_INFO counts nothing. stand_ins.cpp makes Linux look so; gVisor itself is not
// run.

#include "faults/relay.hpp"
#include "sites/site.hpp"

#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace belay::test {
namespace {

using namespace std::chrono_literals;

class Gvisor : public testing::TestWithParam<std::string> {
protected:
    static constexpr Duration timeout = 1s;

    void SetUp() override {
        if (throws([&] { worker.listen(GetParam() + "://127.0.0.1:0"); }, Errc::unsupported))
            GTEST_SKIP() << "this machine cannot use " << GetParam();
    }
    void connect(int through) {
        client = worker.run(worker.connect(GetParam() + "://" + host_port("127.0.0.1", through)));
        server = worker.run(listener.accept());
    }
    void expect_to_outlast_the_timeout() {
        worker.run(worker.sleep(5 * timeout));
        worker.run(client.send("still here"));
        const Message message = worker.run(server.receive().timeout(60s));
        EXPECT_EQ(message.text(), "still here");
    }
    void expect_loss() {
        EXPECT_TRUE(throws([&] { worker.run(client.receive().timeout(60s)); }, Errc::peer_lost));
    }
    /// Has this process's sockets on the listener's port drop all that arrives, as a vanished host does.
    void deafen_server() const {
        sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
        const sock_fprog filter{1, &drop};
        for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
            const int socket = std::stoi(entry.path().filename());
            sockaddr_in address{};
            socklen_t size = sizeof address;
            if (::getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0 ||
                address.sin_family != AF_INET || ntohs(address.sin_port) != port)
                continue;
            ASSERT_EQ(::setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter), 0);
            // Its own probes would tell the client that it lives, and its giving up would end the test early.
            const int off = 0;
            ASSERT_EQ(::setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &off, sizeof off), 0);
        }
    }

    const Variable stand_in{"BELAY_TEST_GVISOR", "1"};
    Worker worker{{.peer_timeout = timeout, .linger = 0s}};
    Listener listener = worker.listen("127.0.0.1:0");
    const int port = port_of(listener.address());
    Connection client, server;
};

TEST_P(Gvisor, AnIdlePeerIsKeptAndAVanishedHostIsLost) {
    connect(port);
    expect_to_outlast_the_timeout();
    deafen_server();
    expect_loss();
}

TEST_P(Gvisor, BehindARelayAnIdlePeerIsKeptAndAVanishedHostIsLost) {
    Relay relay("127.0.0.1", port);
    connect(relay.port());
    expect_to_outlast_the_timeout();
    relay.lose_everything();
    expect_loss();
}

// The second stands for the transports that keep the socket only to watch the peer.
INSTANTIATE_TEST_SUITE_P(, Gvisor, testing::Values("tcp", "ofi"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace belay::test
