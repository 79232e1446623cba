// Raw connections against rdma-core's own programs, which play one end while the test plays the other.
#include "interop/raw.hpp"

#include <arpa/inet.h>
#include <endian.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

namespace belay::test {
namespace {

class Programs : public Raw {
protected:
    static constexpr unsigned rounds = 10;
    static constexpr std::size_t size = 5000;

    void SetUp() override {
        Raw::SetUp();
        start();
    }

    void launch(std::vector<std::string> command) {
        program_.emplace([&] {
            std::vector<char*> arguments(command.size() + 1);
            for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
            for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(output_.fd(), stream);
            ::execvp(arguments[0], arguments.data());
            std::perror(arguments[0]);
            ::_exit(127);
        });
    }
    void kill_program() { program_->kill(); }
    std::string output() const {
        std::string text(1 * mib, '\0');
        text.resize(static_cast<std::size_t>(
            std::max<ssize_t>(0, ::pread(output_.fd(), text.data(), text.size(), 0))));
        return text;
    }
    void expect_success(std::string_view words) {
        EXPECT_EQ(exit_status(*program_), 0) << output();
        EXPECT_TRUE(contains(output(), words));
    }

    std::string free_port() {
        return std::to_string(port_of(verbs::listen(*client_worker, host_port(test_host(), 0)).address()));
    }
    std::string door_port() {
        listen_raw();
        return std::to_string(port_of(door.address()));
    }
    /// The programs do not say when they listen.
    void keep_trying(const std::function<bool()>& attempt) {
        for (const Clock::time_point limit = Clock::now() + patience; !attempt();
             get(client_worker->sleep(50ms))) {
            if (program_->status() || Clock::now() > limit)
                give_up("the program does not listen: " + output());
        }
    }
    void connect_to_program(const std::string& port) {
        keep_trying([&] {
            Result<verbs::Connection> made = finish(verbs::connect(*client_worker, test_host() + ":" + port));
            if (made) near = std::move(made).value();
            return static_cast<bool>(near);
        });
    }

private:
    Socket output_{::memfd_create("output", MFD_CLOEXEC)};
    std::optional<Process> program_;
};

// ---- rping. The client names a buffer that the server reads, and then one that the server writes it back
// to.

struct RpingAdvertisement {
    std::uint64_t address;
    std::uint32_t key, size;

    verbs::RemoteAddress remote() const { return {be64toh(address), be32toh(key)}; }
};

TEST_F(Programs, RpingAsTheServerEchoesThroughOurMemory) {
    const std::string port = free_port();
    launch({"rping", "-s", "-V", "-v", "-a", test_host(), "-p", port, "-S", std::to_string(size)});
    connect_to_program(port);
    const Buffer source = client_worker->allocate(size), sink = client_worker->allocate(size);
    const auto offer = [&](const Buffer& memory, Access access) {
        const verbs::Exposure exposure = near.expose(memory, access);
        const Buffer message = client_worker->allocate(sizeof(RpingAdvertisement));
        message.store(RpingAdvertisement{htobe64(exposure.remote().address), htobe32(exposure.remote().key),
                                         htobe32(size)});
        near.post_receive(client_worker->allocate(sizeof(RpingAdvertisement)));
        get(near.send(message));
        get(near.receive());
    };
    for (unsigned round = 0; round < rounds; ++round) {
        std::ranges::fill(source.mutable_bytes().first(size - 1), static_cast<std::byte>('a' + round));
        offer(source, Access::read);
        offer(sink, Access::write);
        EXPECT_TRUE(same(sink.bytes(), source.bytes()));
    }
    get(near.close());
    expect_success("server ping data: jjjj");
}

TEST_F(Programs, RpingAsTheClientValidatesOurEcho) {
    launch({"rping", "-c", "-V", "-v", "-a", test_host(), "-p", door_port(), "-S", std::to_string(size), "-C",
            std::to_string(rounds)});
    far = get(door.next_request());
    get(far.accept());
    const Buffer data = server_worker->allocate(size),
                 go_ahead = server_worker->allocate(sizeof(RpingAdvertisement));
    const auto offered = [&] { return next_at(far).buffer.load<RpingAdvertisement>().remote(); };
    for (unsigned round = 0; round < rounds; ++round) {
        get(far.read(data, offered()));
        EXPECT_TRUE(data.text().starts_with("rdma-ping-" + std::to_string(round)));
        far.send(go_ahead).detach();
        get(far.write(data, offered()));
        far.send(go_ahead).detach();
    }
    EXPECT_TRUE(fails(far.receive(), Errc::closed));
    expect_success("ping data: rdma-ping-9");
}

// ---- rdma_server and rdma_client. 16 bytes go each way, the client's first.

TEST_F(Programs, RdmaServerAnswersAndDisconnects) {
    const std::string port = free_port();
    launch({"rdma_server", "-s", test_host(), "-p", port});
    connect_to_program(port);
    near.send(client_worker->allocate(16)).detach();
    EXPECT_EQ(next_at(near).size, 16U);
    EXPECT_TRUE(fails(near.receive(), Errc::closed));
    expect_success("rdma_server: end 0");
}

TEST_F(Programs, RdmaClientGetsOurAnswer) {
    launch({"rdma_client", "-s", test_host(), "-p", door_port()});
    far = get(door.next_request());
    get(far.accept());
    EXPECT_EQ(next_at(far).size, 16U);
    far.send(server_worker->allocate(16)).detach();
    EXPECT_TRUE(fails(far.receive(), Errc::closed));
    expect_success("rdma_client: end 0");
}

TEST_F(Programs, AKilledPeerEndsTheConnection) {
    launch({"rping", "-c", "-a", test_host(), "-p", door_port()});
    far = get(door.next_request());
    get(far.accept());
    next_at(far);
    kill_program();
    EXPECT_TRUE(fails(far.receive(), {Errc::closed, "its process ended"}));
}

// ---- ibv_rc_pingpong. Endpoints go over TCP as "LID:QPN:PSN:GID" in hexadecimal, the client's first. It
// sends from the buffer that it receives into, and so echoes.

class Pingpong : public Programs {
protected:
    void launch_pingpong(int port, std::vector<std::string> more = {}) {
        more.insert(more.begin(),
                    {"ibv_rc_pingpong", "-e", "-d", device.name, "-g", std::to_string(gid.index), "-p",
                     std::to_string(port), "-s", std::to_string(size), "-n", std::to_string(rounds)});
        launch(more);
        near = verbs::open(*client_worker);
    }

    void tell(const Socket& socket) const {
        const verbs::Endpoint ours = near.endpoint();
        std::array<char, 64> text{};
        int end = std::snprintf(text.data(), text.size(), "%04x:%06x:%06x:", ours.lid, ours.queue_pair,
                                ours.first_sequence);
        for (const std::uint8_t byte : ours.gid) end += std::snprintf(text.data() + end, 3, "%02x", byte);
        socket.send({text.data(), endpoint_size});
    }
    std::string hear(const Socket& socket, std::size_t count) {
        std::string text;
        until([&] { return !socket.receive(text) || text.size() >= count; });
        if (text.size() < count) give_up("the program hung up: " + output());
        return text;
    }
    void connect_as_told(const Socket& socket) {
        const std::string text = hear(socket, endpoint_size);
        const auto field = [&](std::size_t start, std::size_t digits) {
            return static_cast<std::uint32_t>(std::stoul(text.substr(start, digits), nullptr, 16));
        };
        verbs::Endpoint peer{.lid = static_cast<std::uint16_t>(field(0, 4)),
                             .queue_pair = field(5, 6),
                             .first_sequence = field(12, 6),
                             .mtu = 1024};
        for (std::size_t i = 0; i < peer.gid.size(); ++i)
            peer.gid[i] = static_cast<std::uint8_t>(field(19 + (2 * i), 2));
        near.connect_to(peer);
    }

    static constexpr std::size_t endpoint_size = 52;
    static constexpr std::string_view done{"done\0", 5};
};

TEST_F(Pingpong, AsTheServerItEchoesOurMessages) {
    const int port = Socket::bound(test_host()).port();
    launch_pingpong(port);
    sockaddr_in where{
        AF_INET, htons(static_cast<std::uint16_t>(port)), {::inet_addr(test_host().c_str())}, {}};
    const Socket socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    keep_trying(
        [&] { return ::connect(socket.fd(), reinterpret_cast<sockaddr*>(&where), sizeof where) == 0; });
    tell(socket);
    connect_as_told(socket);
    socket.send(done);
    for (unsigned round = 0; round < rounds; ++round) {
        near.send(patterned(*client_worker, size, round)).detach();
        EXPECT_TRUE(has_pattern(next_at(near, size).message(), size, round));
    }
    get(near.close());
    expect_success("10 iters in");
}

TEST_F(Pingpong, AsTheClientItEchoesOurAnswers) {
    const Socket entrance = Socket::listening(test_host());
    launch_pingpong(entrance.port(), {test_host()});
    Socket socket;
    until([&] { return socket || (socket = entrance.accept()); });
    connect_as_told(socket);
    tell(socket);
    EXPECT_EQ(hear(socket, done.size()), done);
    for (unsigned round = 0; round < rounds; ++round) {
        const verbs::Received ping = next_at(near, size);
        EXPECT_TRUE(round == 0 ? filled_with(ping.message(), 0x7b)
                               : has_pattern(ping.message(), size, round - 1));
        get(near.send(patterned(*client_worker, size, round)));
    }
    expect_success("10 iters in");
}

}  // namespace
}  // namespace belay::test
