#include "faults/hosts.hpp"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace belay::test {

namespace {

constexpr int hosts_are_impossible = 77;

void take_own_mounts() {
    if (::unshare(CLONE_NEWNS) != 0 || ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0)
        ::_exit(hosts_are_impossible);
}

Task<> echo_all(Connection connection) {
    while (true) {
        const Result<Message> message = co_await connection.receive().result();
        if (!message) co_return;
        co_await connection.send(message->bytes());
    }
}

Task<> serve_echoes(Worker& worker, Listener& listener) {
    while (true) {
        Connection connection = co_await listener.accept().timeout(3 * patience);
        worker.spawn(echo_all(std::move(connection))).detach();
    }
}

}  // namespace

bool is_running(const std::string& interface) {
    const Socket socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    ifreq request{};
    interface.copy(request.ifr_name, IFNAMSIZ - 1);
    return ::ioctl(socket.fd(), SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_RUNNING) != 0;
}

bool has_unanswered_connect() {
    constexpr std::string_view syn_sent = "02";
    std::ifstream table("/proc/thread-self/net/tcp");
    for (std::string line; std::getline(table, line);) {
        std::string slot, local, remote, state, queues, timer, retransmissions;
        std::istringstream(line) >> slot >> local >> remote >> state >> queues >> timer >> retransmissions;
        if (state == syn_sent && retransmissions != "00000000") return true;
    }
    return false;
}

void TwoHosts::SetUp() {
    if (variant.transport == "shm") GTEST_SKIP() << "shm has no network";
    if (variant.rdma) GTEST_SKIP() << "Soft-RoCE works only in the first network namespace";
    set_both(&Options::secret, "both hosts know it");
}

void TwoHosts::on_two_hosts(const std::function<void()>& body) {
    const Process child([&] {
        network_ = Network::make({});
        if (!network_) ::_exit(hosts_are_impossible);
        for (const Network::Side side : {Network::far, Network::near}) {
            configure(side, "link set lo up");
            enter(side);
            // UCX passes over an interface until the kernel has noticed its carrier.
            until([side] { return is_running(side == Network::near ? "near" : "far"); });
        }
        body();
        wind_down();
    });
    eventually([&] { return child.status().has_value(); }, 3 * patience);
    if (child.status() == hosts_are_impossible)
        GTEST_SKIP() << "this process cannot set up the namespaces that the test needs";
    EXPECT_EQ(child.status(), 0);
}

void TwoHosts::enter(Network::Side side) const {
    network_->enter(side);
    if (variant.transport != "ucx") return;
    // UCX finds interfaces in sysfs, which shows those of the host that mounted it.
    take_own_mounts();
    const bool mounted = ::mount("sysfs", "/sys", "sysfs", 0, nullptr) == 0 || errno == EBUSY;
    if (!mounted) ::_exit(hosts_are_impossible);
}

void TwoHosts::configure(Network::Side side, const std::string& lines) const {
    enter(side);
    const std::string command = "PATH=$PATH:/usr/sbin:/sbin; ip -batch - <<END\n" + lines + "\nEND";
    if (std::system(command.c_str()) != 0) give_up("ip refused: " + lines);
    enter(Network::near);
}

void TwoHosts::add_ipv6() const {
    if (!Socket::bound("::1")) ::_exit(hosts_are_impossible);
    configure(Network::near, "address add 2001:db8::1/64 dev near nodad");
    configure(Network::far, "address add 2001:db8::2/64 dev far nodad");
}

void TwoHosts::replace_file(const std::string& path, const std::string& contents) {
    take_own_mounts();
    const std::string copy = testing::TempDir() + "belay-replacement-" + std::to_string(::getpid());
    std::ofstream(copy) << contents;
    const int status = ::mount(copy.c_str(), path.c_str(), nullptr, MS_BIND, nullptr);
    ::unlink(copy.c_str());
    if (status != 0) ::_exit(hosts_are_impossible);
}

std::string TwoHosts::start_server(const std::string& address) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) give_up("no socket pair");
    const Socket from_server(ends[0]), to_test(ends[1]);
    servers_.push_back(std::make_unique<Process>([&] {
        enter(Network::far);
        Worker worker(server_options);
        Listener door = worker.listen(address);
        to_test.send(door.address());
        worker.run(serve_echoes(worker, door));
    }));
    std::string where;
    until([&] { return from_server.receive(where) && !where.empty(); });
    return where;
}

Check TwoHosts::echoes(const std::string& address) {
    start();
    Result<Connection> connection = finish(client_worker->connect(address));
    if (!connection) return testing::AssertionFailure() << connection.error().message();
    get(connection->send(pattern(64 * kib, 1)));
    return has_pattern(get(connection->receive()).buffer().bytes(), 64 * kib, 1);
}

}  // namespace belay::test
