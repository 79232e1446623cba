// The network between two ends loses everything, for a while or for too long.

#include "faults/network.hpp"
#include "faults/peer.hpp"

#include <unistd.h>

namespace belay::test {
namespace {

class Partition : public Faults {
protected:
    static constexpr Duration timeout = 1s;
    static constexpr std::size_t size = 256 * kib;

    void SetUp() override {
        if (variant.transport == "shm") GTEST_SKIP() << "shm has no network";
        if (!variant.rdma) return;
        if (variant.on_library())
            GTEST_SKIP() << "the library looks for its device by an interface that is in another namespace";
        links_ = cuttable_links();
        if (links_.empty()) GTEST_SKIP() << "BELAY_TEST_CUTTABLE names no devices whose links may be cut";
        client_options.verbs.device = links_.front().device;
        server_options.verbs.device = links_.back().device;
    }

    // Runs `body` in a child, in which `client` and `server` are at the two sides of the network.
    void across_network(const std::function<void(const Network&)>& body) {
        constexpr int impossible = 77;
        std::optional<Process> child(std::in_place, [&] {
            const std::optional<Network> network =
                variant.on_library() ? Network::make_loopback() : Network::make(links_);
            if (!network) ::_exit(impossible);
            start();
            network->enter(Network::far);
            listener = server_worker->listen(variant.transport + "://" + network->host(Network::far) + ":0");
            network->enter(Network::near);
            connect();
            body(*network);
            wind_down();
        });
        eventually([&] { return child->status().has_value(); }, 3 * patience);
        const std::optional<int> status = child->status();
        child.reset();
        if (status == impossible) GTEST_SKIP() << "this process cannot join two network namespaces by veth";
        if (status != 0) set_cut(links_, false);
        EXPECT_EQ(status, 0);
    }

private:
    std::vector<DeviceLink> links_;
};
BELAY_ON_EVERY_VARIANT(Partition);

TEST_P(Partition, AShortOneHealsWithNothingLost) {
    across_network([this](const Network& network) {
        constexpr std::uint64_t messages = 50;
        const Buffer written = server_worker->allocate(size), word = server_worker->allocate(8);
        const Loan to_write = share(written), to_read = share(patterned(*server_worker, size, 2));
        const Loan to_add = share(word, {.access = Access::all});
        const Buffer read = client_worker->allocate(size);
        network.cut();

        std::vector<Operation<void>> work;
        work.push_back(client.write(patterned(*client_worker, size, 1), to_write.region));
        work.push_back(client.read(read, to_read.region));
        Operation<std::uint64_t> add = client.fetch_add(to_add.region, 5);
        for (std::uint64_t i = 0; i < messages; ++i) {
            for (Connection* end : {&client, &server}) work.push_back(end->send(pattern(1000, i)));
        }
        // Long enough for TCP and for a device to repeat themselves in vain.
        get(client_worker->sleep(300ms));
        EXPECT_FALSE(work[0].ready() || work[1].ready() || add.ready());
        EXPECT_FALSE(client.try_receive() || server.try_receive());

        network.heal();
        get_all(work);
        EXPECT_EQ(get(std::move(add)), 0U);
        for (std::uint64_t i = 0; i < messages; ++i) {
            for (Connection* end : {&client, &server}) {
                EXPECT_TRUE(has_pattern(get(end->receive()).buffer().bytes(), 1000, i));
            }
        }
        EXPECT_TRUE(still_connected());
        EXPECT_TRUE(has_pattern(written.bytes(), size, 1));
        EXPECT_TRUE(has_pattern(read.bytes(), size, 2));
        EXPECT_EQ(word.load<std::uint64_t>(), 5U);
    });
}

TEST_P(Partition, AnIdleConnectionOutlastsOneThatEndsShortlyBeforeThePeerTimeout) {
    set_both(&Options::peer_timeout, 5s);
    across_network([this](const Network& network) {
        get(client_worker->sleep(800ms));  // Nothing has been heard for nearly the time between keepalives.
        network.cut();
        get(client_worker->sleep(3600ms));
        network.heal();
        get(client_worker->sleep(1s));
        EXPECT_TRUE(still_connected());
    });
}

TEST_P(Partition, ALongOneIsPeerLostAtBothEndsWithinThePeerTimeout) {
    client_options.peer_timeout = timeout;
    across_network([this](const Network& network) {
        Link idle = link();
        const Buffer memory = server_worker->allocate(size), source = client_worker->allocate(size);
        Loan loan = share(memory);
        let_run();
        network.cut();

        auto pending = std::tuple{idle.client.receive(), idle.server.receive(), server.receive(),
                                  loan.lease.notification(), client.write(source, loan.region)};
        Operation<LeaseEnd> fenced = loan.lease.ended();
        std::apply(
            [&](auto&... operations) {
                // The half second is for the scheduler.
                EXPECT_TRUE(eventually([&] { return fenced.ready() && (operations.ready() && ...); },
                                       timeout + 500ms));
                for (const Check& check : {has_failed(std::move(operations), Errc::peer_lost)...}) {
                    EXPECT_TRUE(check);
                }
            },
            pending);
        EXPECT_EQ(get(std::move(fenced)), LeaseEnd::disconnected);
        EXPECT_TRUE(eventually([&] { return !memory.busy() && !source.busy(); }));

        network.heal();
        network.enter(Network::near);
        connect();
        EXPECT_TRUE(still_connected());
    });
}

TEST_P(Partition, AWriteThatWasCutOffCannotLandOnceTheOwnerHasGivenUp) {
    server_options.peer_timeout = timeout;
    across_network([this](const Network& network) {
        const Buffer memory = server_worker->allocate(size);
        Loan loan = share(memory);
        network.cut();
        // The writer notices nothing, and its kernel or device goes on repeating the write.
        stall(client_worker);
        Operation<void> write = client.write(patterned(*client_worker, size, 1), loan.region);
        get(loan.lease.revoke());
        EXPECT_TRUE(fails(server.receive(), Errc::peer_lost));
        fill(memory, canary);

        network.heal();
        get(server_worker->sleep(300ms));  // for a device to try again
        resume();
        EXPECT_TRUE(fails(std::move(write), Errc::peer_lost));
        EXPECT_TRUE(filled_with(memory.bytes(), canary));
    });
}

}  // namespace
}  // namespace belay::test
