#include "support/fixture.hpp"

#include "support/setting.hpp"
#include "support/simulated_program.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace belay::test {

namespace {

// Brief, because a condition may concern something other than the workers.
constexpr Duration longest_wait = 1ms;

bool all_rails_up(const Connection& connection) {
    return std::ranges::all_of(connection.rails(),
                               [](const RailStats& rail) { return rail.state == RailState::up; });
}

Task<> accept_and_run(Worker& worker, Listener door, std::function<Task<>(Worker&, Connection)> body) {
    const Connection connection = co_await door.accept().timeout(patience);
    co_await body(worker, connection);
}

}  // namespace

Fixture::Fixture(Variant variant)
    : variant(std::move(variant)), client_options(this->variant.options()), server_options(client_options) {
    ::unsetenv("BELAY_TRANSPORT");
    // A slow machine must not trip these; the tests of them set their own.
    set_both(&Options::handshake_timeout, patience);
    set_both(&Options::revoke_grace, 2 * patience);
    if (this->variant.simulated()) begin_simulation(*this->variant.simulation);
}

void Fixture::begin_simulation(SimulationOptions options) {
    options.seed = setting("BELAY_TEST_SEED", 1);
    seed_trace_.emplace(__FILE__, __LINE__, "BELAY_TEST_SEED=" + std::to_string(options.seed));
    set_both(&Options::simulation, &simulation_.emplace(options));
    // Each test starts elsewhere in the seed's sequence, or all would draw the same limits for their links.
    const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
    for (std::size_t draws = std::hash<std::string>()(name) % 4096; draws > 0; --draws)
        simulation_->random(2);
}

void Fixture::TearDown() {
    wind_down();
    // The oracle judges what is still on the wire, and repeats an objection that a ~Worker swallowed.
    if (simulation_) simulation_->run_for(patience);
}

void Fixture::wind_down() {
    resume();
    client = {};
    server = {};
    listener = {};
    const auto empty = [](const std::optional<Worker>& worker) {
        return worker ? holds_nothing(*worker) : testing::AssertionSuccess();
    };
    eventually([&] { return empty(client_worker) && empty(server_worker); }, HasFailure() ? 1s : patience);
    EXPECT_TRUE(empty(client_worker));
    EXPECT_TRUE(empty(server_worker));
    client_worker.reset();
    server_worker.reset();
}

std::string Fixture::address(int port) const { return variant.scheme() + host_port(test_host(), port); }

void Fixture::start() {
    if (!client_worker) client_worker.emplace(client_options);
    if (!server_worker) server_worker.emplace(server_options);
    hold_workers();
}

void Fixture::listen() {
    start();
    if (!listener) listener = server_worker->listen(address());
}

void Fixture::connect() {
    listen();
    Link made = link();
    client = std::move(made.client);
    server = std::move(made.server);
}

void Fixture::connect_with_room() {
    connect();
    for (int links = 1; simulation_ && !link_takes_a_burst(); ++links) {
        if (links == 1000) give_up("no simulated link takes a burst of frames");
        connect();
        until(
            [this] { return client_worker->stats().connections + server_worker->stats().connections == 2; });
    }
}

bool Fixture::link_takes_a_burst() {
    let_run();
    std::vector<Operation<void>> sends(10);
    for (Operation<void>& send : sends) send = client.send(client_worker->allocate(64));
    client_worker->poll();
    const bool taken = sends.back().ready();
    for (std::size_t i = 0; i < sends.size(); ++i) get(server.receive());
    get_all(sends);
    let_run();
    return taken;
}

Link Fixture::link(const std::string& to) {
    Link made;
    made.client = get(client_worker->connect(to.empty() ? listener.address() : to));
    made.server = get(listener.accept());
    until([&made] { return all_rails_up(made.client) && all_rails_up(made.server); });
    return made;
}

std::unique_ptr<Process> Fixture::listen_in_process(std::string& where,
                                                    const std::function<void(Worker&, Listener&)>& body) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) give_up("no socket pair");
    const Socket from_child(ends[0]), to_parent(ends[1]);
    auto process = std::make_unique<Process>([&] {
        Worker worker(server_options);
        Listener door = worker.listen(address());
        to_parent.send(door.address());
        body(worker, door);
    });
    where.clear();
    until([&] { return from_child.receive(where) && !where.empty(); });
    return process;
}

std::unique_ptr<Process> Fixture::connect_to_process(const std::function<void(Worker&, Connection&)>& body) {
    std::string where;
    auto process = listen_in_process(where, [&body](Worker& worker, Listener& door) {
        Connection connection = worker.run(door.accept().timeout(patience));
        body(worker, connection);
    });
    if (!client_worker) client_worker.emplace(client_options);
    client = get(client_worker->connect(where));
    return process;
}

std::unique_ptr<PeerProgram> Fixture::listen_in_peer(std::string& where,
                                                     const std::function<Task<>(Worker&, Listener)>& body) {
    if (!simulation_) {
        return listen_in_process(
            where, [&body](Worker& worker, Listener& door) { worker.run(body(worker, std::move(door))); });
    }
    auto program = std::make_unique<SimulatedProgram>(server_options, address(), body);
    where = program->address();
    return program;
}

std::unique_ptr<PeerProgram> Fixture::connect_to_peer(
    const std::function<Task<>(Worker&, Connection)>& body) {
    std::string where;
    auto program = listen_in_peer(where, [body](Worker& worker, Listener door) {
        return accept_and_run(worker, std::move(door), body);
    });
    if (!client_worker) client_worker.emplace(client_options);
    client = get(client_worker->connect(where));
    return program;
}

Loan Fixture::share(const Buffer& memory, LeaseOptions options, Where where) {
    Loan loan;
    loan.lease = get(server.lend(memory, options), where);
    loan.region = get(client.open(loan.lease.token()), where);
    return loan;
}

Backlog Fixture::fill_window() {
    const std::vector<std::byte> message = pattern(4 * kib, 0);
    for (Backlog backlog; backlog.sent < 10'000; ++backlog.sent) {
        backlog.waiting = client.send(message, Tag{backlog.sent});
        if (held_back(backlog.waiting)) return backlog;
        get(std::move(backlog.waiting));
    }
    give_up("the sender never had to wait");
}

Clock::time_point Fixture::now() const {
    return simulation_ ? Clock::time_point(simulation_->now()) : Clock::now();
}

void Fixture::release_workers() {
    for (std::optional<Worker>* worker : {&client_worker, &server_worker}) {
        if (simulation_ && *worker && worker != stalled_) simulation_->resume(**worker);
    }
}

void Fixture::hold_workers() {
    for (std::optional<Worker>* worker : {&client_worker, &server_worker}) {
        if (simulation_ && *worker) simulation_->stall(**worker);
    }
}

void Fixture::take_some_steps() {
    std::uint64_t steps = simulation_->random(std::uint64_t{2} << simulation_->random(8));
    while (steps > 0 && simulation_->step(variant.simulation->max_delay)) --steps;
}

bool Fixture::poll_once() {
    std::size_t work = 0;
    for (std::optional<Worker>* worker : {&client_worker, &server_worker}) {
        if (*worker && worker != stalled_) work += (*worker)->poll();
    }
    return work > 0;
}

void Fixture::wait_for_work() {
    std::array<pollfd, 2> watched{};
    nfds_t count = 0;
    for (std::optional<Worker>* worker : {&client_worker, &server_worker}) {
        if (!*worker || worker == stalled_) continue;
        if (!(*worker)->arm()) return;
        watched[count++] = {(*worker)->fd(), POLLIN, 0};
    }
    ::poll(watched.data(), count, static_cast<int>(longest_wait / 1ms));
}

bool Fixture::work_or_wait() {
    if (simulation_) {
        hold_workers();
        release_workers();
        const bool worked = simulation_->step(longest_wait);
        if (!worked) simulation_->run_for(longest_wait);
        return worked;
    }
    const bool worked = poll_once();
    if (!worked) wait_for_work();
    return worked;
}

void Fixture::advance() {
    work_or_wait();
    hold_workers();
}

void Fixture::turn() {
    if (!simulation_) return advance();
    poll_once();
    work_or_wait();
    take_some_steps();
    hold_workers();
}

void Fixture::poll_only(std::optional<Worker>& worker) {
    worker->poll();
    if (!simulation_) return;
    simulation_->resume(*worker);
    take_some_steps();
    hold_workers();
}

bool Fixture::eventually(const std::function<bool()>& condition, Duration limit) {
    const auto deadline = now() + limit;
    // The workers stay released while `condition` runs, since a SimulatedProgram lingers in status().
    release_workers();
    bool met = condition();
    for (; !met && now() <= deadline; met = condition()) work_or_wait();
    hold_workers();
    return met;
}

void Fixture::until(const std::function<bool()>& condition, Where where) {
    if (!eventually(condition)) give_up("it did not happen in time", where);
}

void Fixture::let_run(Duration quiet) {
    const auto deadline = now() + quiet + patience;
    // Turns are counted as well as time, in case this process loses the processor for all of `quiet`.
    int idle_turns = 0;
    for (auto last_work = now(); idle_turns < 5 || now() - last_work < quiet;) {
        if (now() > deadline) give_up("the workers never came to rest");
        if (work_or_wait()) {
            last_work = now();
            idle_turns = 0;
        } else {
            ++idle_turns;
        }
    }
    hold_workers();
}

bool Fixture::held_back(const Operation<void>& operation) {
    for (int round_trip = 0; round_trip < 3 && !operation.ready(); ++round_trip) {
        EXPECT_TRUE(fails(client.open(Token{}), Errc::revoked));
    }
    return !eventually([&operation] { return operation.ready(); }, stretched(10ms));
}

Duration Fixture::stretched(Duration promised) const { return variant.rdma ? 5 * promised : promised; }

void Fixture::get_all(std::vector<Operation<void>>& operations, Where where) {
    for (Operation<void>& operation : operations) get(std::move(operation), where);
    operations.clear();
}

std::string Fixture::receive_text(Connection& connection, Where where) {
    const Message message = get(connection.receive(), where);
    return std::string(message.text());
}

int Fixture::exit_status(const PeerProgram& program, Where where) {
    until([&program] { return program.status().has_value(); }, where);
    return *program.status();
}

Check Fixture::talks(Connection& one, Connection& other) {
    for (const auto& [from, to] : {std::pair(&one, &other), std::pair(&other, &one)}) {
        const Result<void> sent = finish(from->send("still there?"));
        if (!sent) return testing::AssertionFailure() << "cannot send: " << sent.error().message();
        const Result<Message> got = finish(to->receive());
        if (!got) return testing::AssertionFailure() << "cannot receive: " << got.error().message();
        if (got->text() != "still there?") {
            return testing::AssertionFailure() << "a stray message of " << got->size() << " bytes came first";
        }
    }
    return testing::AssertionSuccess();
}

void serve(Worker& worker) { worker.run(worker.sleep(3 * patience)); }

Task<> only_serve(Worker& worker, Connection /*connection*/) { co_await worker.sleep(3 * patience); }

}  // namespace belay::test
