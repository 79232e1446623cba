// Running out of descriptors, at every point where the library needs one.

#include "faults/footprint.hpp"
#include "faults/peer.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

// UBSan makes a pipe to probe memory, and calls a sound object invalid if it cannot. So pipes, which Belay
// does not use, are exempt from the shortage.
extern "C" int pipe(int ends[2]) noexcept {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    const rlimit lifted{limit.rlim_max, limit.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &lifted);
    const int status = ::pipe2(ends, 0);
    ::setrlimit(RLIMIT_NOFILE, &limit);
    return status;
}

namespace belay::test {
namespace {

/// While it lasts, the process can open only `spare` more descriptors.
class Shortage {
public:
    explicit Shortage(std::size_t spare) {
        ::getrlimit(RLIMIT_NOFILE, &before_);
        const rlimit lowered{std::ranges::max(open_descriptors()) + 1 + spare, before_.rlim_max};
        if (::setrlimit(RLIMIT_NOFILE, &lowered) != 0) give_up("cannot lower the limit on descriptors");
        while (Socket filler{::open("/dev/null", O_RDONLY | O_CLOEXEC)})
            fillers_.push_back(std::move(filler));
        fillers_.resize(fillers_.size() - spare);
    }
    Shortage(const Shortage&) = delete;
    Shortage& operator=(const Shortage&) = delete;
    ~Shortage() { ::setrlimit(RLIMIT_NOFILE, &before_); }

private:
    rlimit before_{};
    std::vector<Socket> fillers_;
};

Check names_the_shortage(const Error& error) {
    const Check cause = contains(error.message(), "Too many open files");
    return cause ? contains(error.message(), "ulimit -n") : cause;
}

class DescriptorLimit : public Faults {
protected:
    static constexpr std::size_t plenty = 32;

    // Gives `attempt` one more descriptor at a time, so that each call that needs one gets its turn to fail.
    static void expect_clear_failures_until_enough(const std::function<void()>& attempt) {
        for (std::size_t spare = 0; spare < plenty; ++spare) {
            try {
                const Shortage shortage(spare);
                attempt();
                EXPECT_GT(spare, 0U);
                return;
            } catch (const Exception& exception) {
                EXPECT_TRUE(is_error(&exception.error(), Errc::out_of_memory)) << "with " << spare;
                EXPECT_TRUE(names_the_shortage(exception.error())) << "with " << spare;
            }
        }
        ADD_FAILURE() << "it never recovered";
    }

    // How often the server's loop finds something to do while `time` passes.
    std::size_t turns_in(Duration time) {
        const Operation<void> sleep = server_worker->sleep(time);
        std::size_t turns = 0;
        for (; !sleep.ready(); ++turns) {
            pollfd readable{server_worker->fd(), POLLIN, 0};
            if (server_worker->poll() == 0 && server_worker->arm()) ::poll(&readable, 1, 1000);
        }
        return turns;
    }

    // Whether a write into a new lease of the child's finishes while the child is stopped.
    bool writes_without_owner(Process& owner) {
        const RemoteRegion region = get(client.request_region(64));
        owner.stop();
        Operation<void> write = client.write(adopted(64), region);
        let_run();
        const bool finished = write.ready();
        owner.resume();
        get(std::move(write));
        return finished;
    }

    void grow_the_pool_and_lend_it();
};
BELAY_ON_EVERY_VARIANT(DescriptorLimit);

TEST_P(DescriptorLimit, MakingAWorkerNamesItAndLeaksNone) {
    const std::size_t before = open_descriptors().size();
    expect_clear_failures_until_enough([&] { server_worker.emplace(server_options); });
    server_worker.reset();
    EXPECT_EQ(open_descriptors().size(), before);
    connect();
    EXPECT_TRUE(still_connected());
}

TEST_P(DescriptorLimit, ListenNamesItAndLeaksNone) {
    const std::size_t before = open_descriptors().size();
    start();
    expect_clear_failures_until_enough([&] { listener = server_worker->listen(address()); });
    connect();
    EXPECT_TRUE(still_connected());
    wind_down();
    EXPECT_EQ(open_descriptors().size(), before);
}

TEST_P(DescriptorLimit, ConnectNamesItAndTheServerSeesOnlyTheAttemptThatWorked) {
    std::string where;
    const auto child = listen_in_process(where, [](Worker& worker, Listener& door) {
        Connection connection = worker.run(door.accept().timeout(patience));
        worker.run(connection.send("you are the first"));
        serve(worker);
    });
    const std::size_t before = open_descriptors().size();
    start();
    expect_clear_failures_until_enough([&] { client = finish(client_worker->connect(where)).value(); });
    EXPECT_EQ(receive_text(client), "you are the first");
    wind_down();
    EXPECT_EQ(open_descriptors().size(), before);
}

TEST_P(DescriptorLimit, AListenerWithNoneWaitsWithoutSpinningAndThenAccepts) {
    listen();
    const std::string where = listener.address();
    const Process child([&] {
        Worker worker(client_options);
        Connection connection = worker.run(worker.connect(where));
        worker.run(connection.send("at last"));
        serve(worker);
    });
    Operation<Connection> accept = listener.accept();
    {
        const Shortage shortage(0);
        pollfd knocking{server_worker->fd(), POLLIN, 0};
        ASSERT_EQ(::poll(&knocking, 1, patience / 1ms), 1);
        EXPECT_LT(turns_in(200ms), 200U);
        EXPECT_FALSE(accept.ready());
    }
    server = get(std::move(accept));
    EXPECT_EQ(receive_text(server), "at last");
}

TEST_P(DescriptorLimit, AServerThatRunsOutInTheHandshakeTellsTheClientWhy) {
    if (variant.transport == "tcp") GTEST_SKIP() << "tcp needs no descriptor but the one that was accepted";
    listen();
    const std::string where = listener.address();
    Process child([&] {
        Worker worker(client_options);
        for (std::size_t refusals = 0; refusals < plenty; ++refusals) {
            stop_self();
            Result<Connection> connection = result_of(worker, worker.connect(where));
            if (!connection) {
                EXPECT_TRUE(names_the_shortage(connection.error()));
                continue;
            }
            worker.run(connection->send(std::to_string(refusals)));
            serve(worker);
        }
    });
    Operation<Connection> accept = listener.accept();
    until_stopped(child);
    for (std::size_t spare = 1; !accept.ready(); ++spare) {
        let_run();
        const Shortage shortage(spare);
        child.resume();
        until([&] { return accept.ready() || child.stopped() || child.status(); });
        ASSERT_FALSE(child.status());
    }
    server = get(std::move(accept));
    EXPECT_NE(receive_text(server), "0");
}

void DescriptorLimit::grow_the_pool_and_lend_it() {
    constexpr std::size_t size = 512 * kib;
    const auto child = connect_to_process([](Worker& worker, Connection& connection) {
        for (std::uint64_t round = 0; round < 2; ++round) {
            worker.run(connection.write(patterned(worker, size, round), borrow(worker, connection)));
            worker.run(connection.send(patterned(worker, size, round)));
        }
        serve(worker);
    });
    std::optional<Shortage> shortage(std::in_place, 0);
    std::vector<Buffer> kept;
    for (std::uint64_t round = 0; round < 2; ++round, shortage.reset()) {
        const std::size_t mapped = client_worker->stats().bytes_mapped;
        while (client_worker->stats().bytes_mapped == mapped) kept.push_back(client_worker->allocate(size));
        Lease lease = lend_to_child(kept.back());
        EXPECT_TRUE(has_pattern(get(client.receive()).buffer().bytes(), size, round));
        get(lease.revoke());
        EXPECT_TRUE(has_pattern(kept.back().bytes(), size, round));
    }
}

TEST_P(DescriptorLimit, ThePoolGrowsWithoutThemAndItsMemoryCanBeLent) {
    if (variant.transport != "ucx") return grow_the_pool_and_lend_it();
    // UCX's thread may accept the peer's spare socket late. If that fails, no later UCX worker of the process
    // starts.
    const Process apart([this] {
        grow_the_pool_and_lend_it();
        wind_down();
    });
    EXPECT_EQ(exit_status(apart), 0);
}

TEST_P(DescriptorLimit, ABorrowerWithNoneGoesThroughTheOwnerUntilItHasSomeAgain) {
    if (variant.name != "shm") GTEST_SKIP() << "only native shm passes a descriptor with a lease";
    const auto child = connect_to_process(serve_connection);
    {
        const Shortage shortage(0);
        EXPECT_FALSE(writes_without_owner(*child));
    }
    EXPECT_TRUE(eventually([&] { return writes_without_owner(*child); }));
}

using DescriptorLimitAndChoice = OverTcp;

TEST_F(DescriptorLimitAndChoice, TooFewForSharedMemoryMeansTcpAndTheReasonSaysWhy) {
    start();
    listener = server_worker->listen("127.0.0.1:0");
    const Shortage shortage(2);
    Link ends = link();
    EXPECT_EQ(ends.client.info().transport, "tcp");
    EXPECT_TRUE(contains(ends.client.info().reason, "Too many open files"));
    EXPECT_TRUE(talks(ends.client, ends.server));
}

}  // namespace
}  // namespace belay::test
