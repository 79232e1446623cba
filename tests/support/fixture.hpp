#pragma once

#include "support/checks.hpp"
#include "support/process.hpp"
#include "support/socket.hpp"
#include "support/variant.hpp"

#include <belay/belay.hpp>
#include <belay/testing.hpp>

#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace belay::test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// How long to wait for something that must happen. Only a failing test waits it out.
inline constexpr Duration patience = 20s;

/// A lease that needs its owner's worker, so that stalling the owner holds an operation in flight.
inline constexpr LeaseOptions checked_lease{.access = Access::all, .path = Path::checked};

/// Both ends of a connection.
struct Link {
    Connection client, server;
};

/// Both ends of a lease.
struct Loan {
    Lease lease;
    RemoteRegion region;
};

/// Sends that have used up the server's room for unread messages. The i-th has the tag i.
struct Backlog {
    std::size_t sent = 0;
    Operation<void> waiting;  ///< The next, for which there is no room.
};

/// Two workers that one thread polls in turn. By custom the server owns memory and the client reaches it.
/// Every test ends by winding both down and checking that they hold nothing.
///
/// On a simulated variant, both join one Simulation, and all times are virtual. As on a real transport, a
/// worker runs only while the fixture drives it, or inside its own run() or destructor.
class Fixture : public testing::Test {
public:
    explicit Fixture(Variant variant);

protected:
    void TearDown() override;

    // Setting up.

    template <class T>
    void set_both(T Options::* option, std::type_identity_t<T> value) {
        client_options.*option = value;
        server_options.*option = value;
    }
    /// "HOST:PORT", after the variant's scheme.
    std::string address(int port = 0) const;
    /// Each of these includes the one before.
    void start();
    void listen();
    void connect();
    /// As connect(), over a link that takes a burst of small frames while its peer is stalled. Every real
    /// link does. A simulated one may have room for a single frame, so links are drawn until one has more.
    void connect_with_room();
    /// One more connection to the listener, by default at its own address.
    Link link(const std::string& to = {});
    /// A child that listens, at an address that it puts in `where`, and then runs `body`.
    std::unique_ptr<Process> listen_in_process(std::string& where,
                                               const std::function<void(Worker&, Listener&)>& body);
    /// Connects `client` to a child that runs `body` in the server's place.
    std::unique_ptr<Process> connect_to_process(const std::function<void(Worker&, Connection&)>& body);
    /// As listen_in_process() and connect_to_process(), but these also work in a Simulation, which has no
    /// processes. The program exits when the task of `body` ends.
    std::unique_ptr<PeerProgram> listen_in_peer(std::string& where,
                                                const std::function<Task<>(Worker&, Listener)>& body);
    std::unique_ptr<PeerProgram> connect_to_peer(const std::function<Task<>(Worker&, Connection)>& body);

    /// The server lends `memory` and the client opens it.
    Loan share(const Buffer& memory, LeaseOptions options = {}, Where where = Where::current());
    Backlog fill_window();
    /// Lets a few dozen kibibytes fill the window. Call it before start().
    void use_small_window() { set_both(&Options::message_window, 64 * kib); }

    // Running.

    /// Stops polling one worker, until resume().
    void stall(const std::optional<Worker>& worker) { stalled_ = &worker; }
    void resume() { stalled_ = nullptr; }
    /// The workers' clock.
    Clock::time_point now() const;
    /// Polls each worker once, and if neither had work, waits briefly for some. A Simulation takes as many
    /// steps as its seed chooses, since one poll of a real transport may move much or little.
    void turn();
    /// The smallest advance that a test can observe: a turn, or one step of a Simulation.
    void advance();
    /// Polls one worker, without waiting. Simulated devices get some steps too, as real ones run meanwhile.
    void poll_only(std::optional<Worker>& worker);
    bool eventually(const std::function<bool()>& condition, Duration limit = patience);
    void until(const std::function<bool()>& condition, Where where = Where::current());
    /// Polls until the workers have been idle for a moment: for showing that something does not happen.
    void let_run(Duration quiet = 15ms);
    /// Whether `operation` still waits after the two ends have answered all that either has asked.
    bool held_back(const Operation<void>& operation);
    /// Stretches a time that the contract promises, where the devices may be emulated.
    Duration stretched(Duration promised) const;
    void wind_down();

    template <class T>
    void until_ready(const Operation<T>& operation, Where where = Where::current()) {
        until([&operation] { return operation.ready(); }, where);
    }
    template <class T>
    Result<T> finish(Operation<T> operation, Where where = Where::current()) {
        until_ready(operation, where);
        return std::move(operation).take();
    }
    template <class T>
    T get(Operation<T> operation, Where where = Where::current()) {
        Result<T> result = finish(std::move(operation), where);
        if (!result) give_up("it failed: " + result.error().message(), where);
        return std::move(result).value();
    }
    template <class T>
    Check fails(Operation<T> operation, const Expected& expected, Where where = Where::current()) {
        return failed(finish(std::move(operation), where), expected);
    }
    void get_all(std::vector<Operation<void>>& operations, Where where = Where::current());
    std::string receive_text(Connection& connection, Where where = Where::current());
    int exit_status(const PeerProgram& program, Where where = Where::current());

    /// Whether a message gets through each way, and is the next to arrive.
    Check talks(Connection& one, Connection& other);
    Check still_connected() { return talks(client, server); }

    const Variant variant;
    Options client_options, server_options;
    std::optional<Worker> client_worker, server_worker;
    Listener listener;
    Connection client, server;

private:
    bool poll_once();
    void wait_for_work();
    /// Returns whether there was work.
    bool work_or_wait();

    void begin_simulation(SimulationOptions options);
    /// Only the workers that are released get turns in a Simulation. A stalled one is not released.
    void release_workers();
    void hold_workers();
    void take_some_steps();
    bool link_takes_a_burst();

    std::optional<Simulation> simulation_;
    std::optional<testing::ScopedTrace> seed_trace_;
    const std::optional<Worker>* stalled_ = nullptr;
};

/// A Fixture for each variant.
class Conformance : public testing::WithParamInterface<Variant>, public Fixture {
public:
    Conformance() : Fixture(GetParam()) {}
};

/// For what concerns no transport, or only the network under tcp.
class OverTcp : public Fixture {
public:
    OverTcp() : Fixture({"tcp", "tcp"}) {}
};

/// Serves the peer's operations until the process is killed.
void serve(Worker& worker);
/// A body for connect_to_peer() that serves the peer's operations until it is killed.
Task<> only_serve(Worker& worker, Connection connection);

}  // namespace belay::test

#define BELAY_SKIP_UNLESS_OWNER_SURVIVES() \
    if (!variant.survives_initiator())     \
    GTEST_SKIP() << "UCX aborts when it cannot answer a put or get over TCP"

/// `what` is the thing that the test needs, and that cannot exist in a Simulation.
#define BELAY_SKIP_IF_SIMULATED(what) \
    if (variant.simulated()) GTEST_SKIP() << "a Simulation has no " what

/// `why` says what ties the test to host memory.
#define BELAY_SKIP_ON_GPU(why) \
    if (testing_gpu_memory()) GTEST_SKIP() << why

/// Runs the TEST_Ps of a class derived from Conformance on every variant.
#define BELAY_ON_EVERY_VARIANT(Suite) \
    INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(variants()), testing::PrintToStringParamName())

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a type.
/// Declares a suite that needs nothing beyond Conformance.
#define BELAY_SUITE(Suite)     \
    using Suite = Conformance; \
    BELAY_ON_EVERY_VARIANT(Suite)
// NOLINTEND(bugprone-macro-parentheses)
