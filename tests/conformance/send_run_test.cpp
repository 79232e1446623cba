// Many sends in a row, before any is awaited. On tcp they wait for one another, and go from their own
// Buffers.

#include "support/fixture.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>

namespace belay::test {
namespace {

BELAY_SUITE(SendRun);

constexpr std::size_t size = 12 * kib;

std::vector<Buffer> patterned_sources(Worker& worker, std::size_t count) {
    std::vector<Buffer> sources(count);
    for (std::size_t index = 0; index < count; ++index)
        sources[index] = patterned(worker, size + index, index);
    return sources;
}

std::vector<Operation<void>> send_all(Connection& connection, const std::vector<Buffer>& sources) {
    std::vector<Operation<void>> sends;
    sends.reserve(sources.size());
    for (const Buffer& source : sources) sends.push_back(connection.send(source, Tag{sends.size()}));
    return sends;
}

bool is_whole(const Message& message) {
    return has_pattern(message.bytes(), size + message.tag(), message.tag());
}

// The later runs have the credit that the first has to ask for.
TEST_P(SendRun, ItsSendsSucceedInOrderAndOnlyOnceTheirSourcesAreFree) {
    connect();
    const std::size_t count = variant.rdma ? 30 : 250;
    for (int run = 0; run < 3; ++run) {
        const std::vector<Buffer> sources = patterned_sources(*client_worker, count);
        std::vector<Operation<void>> sends = send_all(client, sources);
        sends.push_back(client.send("last"));
        EXPECT_TRUE(std::ranges::is_partitioned(sends, &Operation<void>::ready));
        for (std::size_t index = 0; index < count; ++index) {
            get(std::move(sends[index]));
            fill(sources[index], 0);
        }
        for (std::size_t index = 0; index < count; ++index) {
            const Message message = get(server.receive());
            ASSERT_EQ(message.tag(), index);
            ASSERT_TRUE(is_whole(message));
        }
        EXPECT_EQ(receive_text(server), "last");
    }
}

TEST_P(SendRun, CancellingSomeLosesNoneOfTheOthersBeforeAClose) {
    connect();
    const std::vector<Buffer> sources = patterned_sources(*client_worker, variant.rdma ? 30 : 100);
    for (Operation<void>& send : send_all(client, sources)) get(std::move(send));
    for (std::size_t index = 0; index < sources.size(); ++index) get(server.receive());

    std::vector<Operation<void>> sends = send_all(client, sources);
    for (std::size_t index = 0; index < sends.size(); index += 3) {
        sends[index].cancel();
        if (!sources[index].busy()) fill(sources[index], 0);
    }
    Operation<void> closing = client.close();
    std::vector<bool> arrived(sends.size());
    while (const Result<Message> message = finish(server.receive())) {
        ASSERT_TRUE(is_whole(*message));
        arrived.at(message->tag()) = true;
    }
    get(std::move(closing));
    for (std::size_t index = 0; index < sends.size(); ++index) {
        const Result<void> result = finish(std::move(sends[index]));
        EXPECT_TRUE(result || index % 3 == 0) << index;
        if (result || result.error().effect() == Effect::none) {
            EXPECT_EQ(arrived[index], static_cast<bool>(result)) << index;
        }
    }
    EXPECT_TRUE(std::ranges::none_of(sources, &Buffer::busy));
}

Task<> send_runs(Connection connection, std::vector<Buffer> sources, int runs) {
    for (int run = 0; run < runs; ++run) {
        std::vector<Operation<void>> sends = send_all(connection, sources);
        for (Operation<void>& send : sends) co_await send;
    }
}

Task<> acknowledge_all(Worker& /*worker*/, Connection connection) {
    while (const Result<Message> message = co_await connection.receive().result()) {
        if (message->size() == 0) co_await connection.send("");
    }
}

bool has_corked_socket() {
    return std::ranges::any_of(std::filesystem::directory_iterator("/proc/self/fd"), [](const auto& entry) {
        int corked = 0;
        socklen_t length = sizeof corked;
        getsockopt(std::stoi(entry.path().filename()), IPPROTO_TCP, TCP_CORK, &corked, &length);
        return corked != 0;
    });
}

TEST_P(SendRun, NothingIsHeldBackOnceTheWorkerReturns) {
    if (variant.transport != "tcp") GTEST_SKIP() << "only tcp corks a socket";
    const auto peer = connect_to_peer(acknowledge_all);
    const std::vector<Buffer> sources = patterned_sources(*client_worker, 32);
    for (int round = 0; round < 20; ++round) {
        client_worker->run(send_runs(client, sources, 3));
        ASSERT_FALSE(has_corked_socket());

        Operation<void> sending = client_worker->spawn(send_runs(client, sources, 3));
        until([&] {
            EXPECT_FALSE(has_corked_socket());
            return sending.ready();
        });
        get(std::move(sending));
    }
}

Task<> detach_sends(Connection connection, std::vector<Buffer> sources) {
    for (Operation<void>& send : send_all(connection, sources)) std::move(send).detach();
    co_return;
}

TEST_P(SendRun, ItHasGoneWhenTheTaskThatDetachedItReturns) {
    if (variant.transport != "tcp") GTEST_SKIP() << "only tcp gathers sends";
    connect();
    const std::vector<Buffer> sources = patterned_sources(*client_worker, 32);
    std::size_t rounds_that_went = 0;
    for (int round = 0; round < 40; ++round) {
        client_worker->run(detach_sends(client, sources));
        rounds_that_went += client.stats().operations_in_flight == 0 ? 1 : 0;
        for (std::size_t index = 0; index < sources.size(); ++index) get(server.receive());
    }
    EXPECT_GT(rounds_that_went, 0U) << "only some should have had to wait for credit or for the socket";
}

// Sends that wait only for one another count against the limit too, so they must not wait until it is
// reached.
TEST_P(SendRun, ItMayBeLongerThanTheLimitOfUnfinishedOperations) {
    if (variant.transport != "tcp") GTEST_SKIP() << "only tcp gathers sends";
    client_options.max_queued_operations = 4;
    connect();
    const std::vector<Buffer> sources = patterned_sources(*client_worker, 32);
    for (int round = 0; round < 20; ++round) {
        for (const Buffer& source : sources) get(client.send(source));
        for (std::size_t index = 0; index < sources.size(); ++index) get(server.receive());
    }
    for (Operation<void>& send : send_all(client, sources)) get(std::move(send));
}

}  // namespace
}  // namespace belay::test
