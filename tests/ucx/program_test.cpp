// Against programs that know nothing of Belay: plain_peer.c, and UCX's own ucp_client_server.
#include "ucx/rig.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace belay::test {
namespace {

/// Another program, and what it has printed.
class Program {
public:
    explicit Program(std::vector<std::string> command)
        : process([&] {
              std::vector<char*> arguments(command.size() + 1);
              for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
              for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(output_.fd(), stream);
              ::execv(arguments[0], arguments.data());
              std::perror(arguments[0]);
              ::_exit(127);
          }) {}

    std::string output() const {
        std::string text(64 * kib, '\0');
        const ssize_t size = ::pread(output_.fd(), text.data(), text.size(), 0);
        return text.substr(0, static_cast<std::size_t>(std::max<ssize_t>(0, size)));
    }

private:
    Socket output_{::memfd_create("output", MFD_CLOEXEC)};

public:
    Process process;
};

class UcxPlainPeer : public Ucx {
protected:
    static constexpr std::uint64_t offer_tag = 1, done_tag = 2, contents_tag = 3;
    static constexpr std::size_t size = 300000;

    void launch(const char* role) {
        listen_with_ucx();
        peer.emplace(std::vector<std::string>{PLAIN_UCP_PEER, role, std::to_string(port_of(door.address()))});
        far = run(door.next_request()).accept();
    }
    /// Unlike get(), this lets the worker sleep, so a lost wake-up shows.
    template <class T>
    T run(Operation<T> operation) {
        return server_worker->run(std::move(operation).timeout(patience));
    }

    std::optional<Program> peer;
};

TEST_F(UcxPlainPeer, WeGetAndPutItsMemory) {
    server_options.polling = Polling::blocking;
    launch("target");
    const Message offer = run(far_context.tag_receive({offer_tag}));
    const auto address = offer.load<std::uint64_t>();
    ASSERT_EQ(offer.load<std::uint64_t>(8), size);
    const ucx::RemoteKey key = far.unpack_key(offer.bytes().subspan(16));

    const Buffer into = server_worker->allocate(size);
    run(far.get(into, address, key));
    for (std::size_t i = 0; i < size; ++i) ASSERT_EQ(into.load<std::uint8_t>(i), i % 251);
    run(far.put(patterned(*server_worker, size, 1), address, key));
    run(far.flush());
    run(far.tag_send(server_worker->allocate(0), Tag{done_tag}));
    const Message contents = run(far_context.tag_receive({contents_tag}));
    EXPECT_TRUE(has_pattern(contents.bytes(), size, 1));
    EXPECT_EQ(exit_status(peer->process), 0) << peer->output();
}

TEST_F(UcxPlainPeer, ItGetsAndPutsOurMemory) {
    server_options.polling = Polling::blocking;
    launch("initiator");
    const Buffer memory = patterned(*server_worker, size, 2);
    ucx::Exposure exposure = far_context.expose(memory);
    const std::array<std::uint64_t, 2> place{exposure.address(), size};
    const std::array offer{server_worker->copy(std::as_bytes(std::span(place))),
                           server_worker->copy(exposure.packed_key())};
    run(far.tag_send(offer, Tag{offer_tag}));
    run(far_context.tag_receive({done_tag}));
    exposure.release();

    std::vector<std::byte> inverted = pattern(size, 2);
    for (std::byte& byte : inverted) byte = ~byte;
    EXPECT_TRUE(same(memory.bytes(), inverted));
    EXPECT_EQ(exit_status(peer->process), 0) << peer->output();
}

TEST_F(UcxPlainPeer, ItsDeathFailsWhatItHasNotAnswered) {
    launch("target");
    const Message offer = run(far_context.tag_receive({offer_tag}));
    const ucx::RemoteKey key = far.unpack_key(offer.bytes().subspan(16));
    run(far.flush());  // Or the peer may stop before UCX has connected this direction, and the put waits too.
    peer->process.stop();
    const Buffer into = server_worker->allocate(size);
    Operation<void> getting = far.get(into, offer.load<std::uint64_t>(), key);
    get(far.put(server_worker->allocate(8), offer.load<std::uint64_t>(), key));
    Operation<void> flushing = far.flush();
    peer->process.kill();
    EXPECT_TRUE(fails(std::move(getting), {Errc::peer_lost, Effect::unknown}));
    EXPECT_TRUE(fails(std::move(flushing), {Errc::peer_lost, Effect::unknown}));
    EXPECT_TRUE(has_failed(far.close(), Errc::peer_lost));
    get(server_worker->settled(into));
}

TEST_F(UcxPlainPeer, ItsDeathFailsARendezvous) {
    launch("target");
    run(far.tag_send(server_worker->allocate(0), Tag{done_tag}));
    // A receive that is too small waits for the message, and leaves it where it is.
    ASSERT_TRUE(fails(far_context.tag_receive(server_worker->allocate(0), {contents_tag}), Errc::too_large));
    peer->process.stop();
    const Buffer into = server_worker->allocate(size);
    Operation<Message> receiving = far_context.tag_receive(into, {contents_tag});
    let_run();
    ASSERT_FALSE(receiving.ready());
    peer->process.kill();
    EXPECT_TRUE(fails(std::move(receiving), Errc::peer_lost));
    EXPECT_FALSE(into.busy());
}

class UcxExample : public testing::WithParamInterface<const char*>, public Ucx {
protected:
#ifdef UCP_CLIENT_SERVER
    const std::string ours = UCX_PEER, theirs = UCP_CLIENT_SERVER;
#else
    const std::string ours, theirs;
#endif

    void SetUp() override {
        if (theirs.empty()) GTEST_SKIP() << "it needs the examples, and UCX's ucp_client_server.c";
        start();
    }

    /// Waits for `program` to print `words`, and returns the rest of that line.
    std::string line_after(const Program& program, std::string_view words) {
        std::string output;
        const auto end_of_line = [&] { return output.find('\n', output.find(words)); };
        eventually([&] {
            const bool has_exited = program.process.status().has_value();
            output = program.output();
            return has_exited || end_of_line() != std::string::npos;
        });
        if (end_of_line() == std::string::npos)
            give_up("\"" + std::string(words) + "\" is not in: " + output);
        const std::size_t first = output.find(words) + words.size();
        return output.substr(first, end_of_line() - first);
    }
    void expect_success(const Program& program) {
        EXPECT_EQ(exit_status(program.process), 0) << program.output();
    }
};

TEST_P(UcxExample, IsAClientOfUcpClientServer) {
    const Program server({theirs, "-c", GetParam(), "-l", "127.0.0.1", "-p", "0"});
    const std::string port = line_after(server, "listening on IP 127.0.0.1 port ");
    const Program client({ours, "client", GetParam(), "127.0.0.1:" + port});
    expect_success(client);
    EXPECT_EQ(line_after(server, "Belay says"), " hi!!.");
}

TEST_P(UcxExample, IsAServerOfUcpClientServer) {
    const Program server({ours, "server", GetParam(), "127.0.0.1:0"});
    const std::string port = line_after(server, "listening on 127.0.0.1:");
    const Program client({theirs, "-c", GetParam(), "-a", "127.0.0.1", "-p", port});
    expect_success(client);
    expect_success(server);
    EXPECT_EQ(line_after(server, "received: "), "ABCDEFGHIJKLMNO");
}

TEST_P(UcxExample, TalksToItself) {
    const Program server({ours, "server", GetParam(), "127.0.0.1:0"});
    const Program client({ours, "client", GetParam(), line_after(server, "listening on ")});
    for (const Program* program : {&client, &server}) {
        expect_success(*program);
        EXPECT_EQ(line_after(*program, "received: "), "Belay says hi!!");
    }
}

INSTANTIATE_TEST_SUITE_P(, UcxExample, testing::Values("tag", "stream", "am"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace belay::test
