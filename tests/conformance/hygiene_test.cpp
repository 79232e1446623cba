// Rule F4: the library is a good guest in its process.

#include "support/fixture.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>

namespace belay::test {
namespace {

class F4 : public Conformance {
protected:
    // A little of everything, failures included.
    void exercise() {
        connect();
        Loan loan = share(adopted(64 * kib));
        get(client.write(client_worker->allocate(64 * kib), loan.region));
        get(client.read(client_worker->allocate(64), get(client.request_region(64))));
        EXPECT_TRUE(still_connected());
        get(loan.lease.revoke());
        EXPECT_TRUE(fails(client.write(client_worker->allocate(8), loan.region), Errc::revoked));
        const Socket unused = Socket::bound(test_host());
        EXPECT_TRUE(fails(client_worker->connect(address(unused.port())), Errc::refused));
        client.abort();
        EXPECT_TRUE(fails(server.receive(), Errc::peer_lost));
    }
};
BELAY_ON_EVERY_VARIANT(F4);

std::vector<void (*)(int)> signal_handlers() {
    std::vector<void (*)(int)> handlers(SIGSYS + 1);
    for (int signal = 1; signal <= SIGSYS; ++signal) {
        struct sigaction action{};
        ::sigaction(signal, nullptr, &action);
        handlers[signal] = action.sa_handler;
    }
    return handlers;
}

// Taken before any test has loaded a transport.
const auto handlers_at_start = signal_handlers();

// What each descriptor refers to, and the shared mappings.
std::multiset<std::string> open_files() {
    std::multiset<std::string> files;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code ignored;
        files.insert(std::filesystem::read_symlink(entry.path(), ignored).string());
    }
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        const bool shared = line[line.find(' ') + 4] == 's';
        const std::size_t name = line.find('/');
        if (shared && name != std::string::npos) files.insert(line.substr(name));
    }
    return files;
}

TEST_P(F4, InstallsNoSignalHandlers) {
    exercise();
    EXPECT_EQ(signal_handlers(), handlers_at_start);
}

TEST_P(F4, RaisesNoSigpipe) {
    BELAY_SKIP_IF_SIMULATED("sockets to raise the signal");
    const auto child = connect_to_process([](Worker& worker, Connection& /*connection*/) { serve(worker); });
    // Blocked, it stays pending and can be seen, whatever its disposition.
    sigset_t pipe_only, before, pending;
    ::sigemptyset(&pipe_only);
    ::sigaddset(&pipe_only, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &pipe_only, &before);
    child->kill();
    for (int i = 0; i < 20; ++i) client.send(client_worker->allocate(64 * kib)).detach();
    EXPECT_TRUE(fails(client.receive(), Errc::peer_lost));
    ::sigpending(&pending);
    EXPECT_EQ(::sigismember(&pending, SIGPIPE), 0);
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

TEST_P(F4, PrintsNothingAndNeverExitsOnAnError) {
    BELAY_SKIP_IF_SIMULATED("child processes");
    const std::unique_ptr<FILE, int (*)(FILE*)> output(std::tmpfile(), &std::fclose);
    ASSERT_TRUE(output);
    const Process child([&] {
        for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(::fileno(output.get()), fd);
        exercise();
        wind_down();
        std::fputs("done", stdout);
    });
    EXPECT_EQ(exit_status(child), 0);
    std::string printed(4 * kib, '\0');
    ASSERT_EQ(std::fseek(output.get(), 0, SEEK_SET), 0);
    printed.resize(std::fread(printed.data(), 1, printed.size(), output.get()));
    EXPECT_EQ(printed, "done");
}

TEST_P(F4, LeavesNoDescriptorsOrMappingsBehind) {
    const auto before = open_files();
    exercise();
    wind_down();
    EXPECT_EQ(open_files(), before);
}

TEST_P(F4, AWorkerKeepsNoDescriptorsOfConnectionsThatAreOver) {
    listen();
    const auto cycle = [&] {
        link().client.abort();
        link();
        until([&] { return holds_nothing(*client_worker) && holds_nothing(*server_worker); });
        let_run();
        return open_files().size();
    };
    const std::size_t after_one = cycle();
    cycle();
    EXPECT_LE(cycle(), after_one);
}

TEST_P(F4, UsesNoFileThatACrashWouldLeaveBehind) {
    const auto before = open_files();
    connect();
    const Loan loan = share(server_worker->allocate(64));
    for (const std::string& file : open_files()) {
        if (before.contains(file) || !file.starts_with('/') || file.starts_with("/proc/")) continue;
        EXPECT_TRUE(file.ends_with("(deleted)") || file.starts_with("/dev/infiniband/")) << file;
    }
}

TEST_P(F4, AForkedChildDoesNotDisturbItsParent) {
    BELAY_SKIP_IF_SIMULATED("child processes");
    connect();
    const Buffer memory = patterned(*server_worker, 64 * kib, 1);
    Loan loan = share(memory);
    get(client.send("sent before the fork"));
    const Process child([&] {
        EXPECT_TRUE(has_pattern(memory.bytes(), 64 * kib, 1));
        fill(memory, 0);
        // As when the child returns from main.
        loan = {};
        client = server = {};
        listener = {};
        client_worker.reset();
        server_worker.reset();

        if (variant.transport == "ucx" || (variant.on_library() && variant.rdma)) {
            const auto try_to_connect = [this] {
                listen();
                finish(client_worker->connect(listener.address())).value();
            };
            EXPECT_TRUE(throws(try_to_connect, {Errc::unsupported, "forked"}));
            return;
        }
        connect();
        EXPECT_TRUE(still_connected());
        wind_down();
    });
    EXPECT_EQ(exit_status(child), 0);

    EXPECT_EQ(receive_text(server), "sent before the fork");
    const Buffer local = client_worker->allocate(64 * kib);
    get(client.read(local, loan.region));
    EXPECT_TRUE(has_pattern(local.bytes(), 64 * kib, 1));
    get(client.write(patterned(*client_worker, 64 * kib, 2), loan.region));
    EXPECT_TRUE(has_pattern(memory.bytes(), 64 * kib, 2));
    Link later = link();
    EXPECT_TRUE(talks(later.client, later.server));
}

TEST_P(F4, AForkedChildKeepsNoConnectionOpen) {
    BELAY_SKIP_IF_SIMULATED("child processes");
    connect();
    const Process child([] { ::sleep(60); });
    client.abort();
    EXPECT_TRUE(fails(server.receive(), Errc::peer_lost));
    EXPECT_FALSE(child.status());
}

TEST_P(F4, SleepsWhenIdle) {
    BELAY_SKIP_IF_SIMULATED("real time to sleep in");
    connect();
    const Loan loan = share(server_worker->allocate(64));
    const Operation<Message> receive = server.receive();
    let_run();
    const auto usage = [] {
        rusage used{};
        ::getrusage(RUSAGE_SELF, &used);
        const auto seconds = std::chrono::seconds(used.ru_utime.tv_sec + used.ru_stime.tv_sec);
        return std::pair(seconds + std::chrono::microseconds(used.ru_utime.tv_usec + used.ru_stime.tv_usec),
                         used.ru_nvcsw);
    };
    const auto [time_before, wakes_before] = usage();
    server_worker->run(server_worker->sleep(300ms));
    const auto [time_after, wakes_after] = usage();
    EXPECT_LT(time_after - time_before, 100ms);
    EXPECT_LT(wakes_after - wakes_before, 20);
}

}  // namespace
}  // namespace belay::test
