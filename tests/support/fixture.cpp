#include "support/fixture.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>

namespace belay::test {

Fixture::Fixture(Variant variant)
    : variant(std::move(variant)), client_options(this->variant.options()), server_options(client_options) {
    ::unsetenv("BELAY_TRANSPORT");
    // A slow machine must not trip these; the tests of them set their own.
    set_both(&Options::handshake_timeout, patience);
    set_both(&Options::revoke_grace, 2 * patience);
}

void Fixture::TearDown() { wind_down(); }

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

std::string Fixture::address(int port) const {
    return variant.transport + "://" + host_port(test_host(), port);
}

void Fixture::start() {
    if (!client_worker) client_worker.emplace(client_options);
    if (!server_worker) server_worker.emplace(server_options);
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

Link Fixture::link(const std::string& to) {
    Link made;
    made.client = get(client_worker->connect(to.empty() ? listener.address() : to));
    made.server = get(listener.accept());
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
    // Brief, because a condition may concern something other than the workers.
    ::poll(watched.data(), count, 1);
}

void Fixture::turn() {
    if (!poll_once()) wait_for_work();
}

bool Fixture::eventually(const std::function<bool()>& condition, Duration limit) {
    const auto deadline = Clock::now() + limit;
    while (!condition()) {
        if (Clock::now() > deadline) return false;
        turn();
    }
    return true;
}

void Fixture::until(const std::function<bool()>& condition, Where where) {
    if (!eventually(condition)) give_up("it did not happen in time", where);
}

void Fixture::let_run(Duration quiet) {
    const auto deadline = Clock::now() + quiet + patience;
    // Turns are counted as well as time, in case this process loses the processor for all of `quiet`.
    int idle_turns = 0;
    for (auto last_work = Clock::now(); idle_turns < 5 || Clock::now() - last_work < quiet;) {
        if (Clock::now() > deadline) give_up("the workers never came to rest");
        if (poll_once()) {
            last_work = Clock::now();
            idle_turns = 0;
        } else {
            wait_for_work();
            ++idle_turns;
        }
    }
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

int Fixture::exit_status(const Process& process, Where where) {
    until([&process] { return process.status().has_value(); }, where);
    return *process.status();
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

}  // namespace belay::test
