// The parts of a bond that need no links. tests/simulation has the whole.
#include "thrown.hpp"
#include "transport/multirail/frame_log.hpp"
#include "transport/multirail/pairing.hpp"

#include <gtest/gtest.h>

namespace belay::detail::multirail {
namespace {

using test::thrown_by;

/// Appends a frame whose head is `number`, and returns its size in the log.
std::size_t append_numbered(FrameLog& log, std::uint32_t number, std::size_t payload_size) {
    std::vector<std::byte> payload(payload_size, static_cast<std::byte>(number));
    const std::array pieces{Piece{payload.data(), payload.size()}};
    log.append(bytes_of(number), pieces);
    return FrameLog::size_of({bytes_of(number), payload});
}

std::vector<std::uint32_t> take_all_unsent(FrameLog& log) {
    std::vector<std::uint32_t> numbers;
    while (!log.all_sent()) {
        const FrameLog::Frame frame = log.take_unsent();
        numbers.push_back(parse<std::uint32_t>(frame.head));
        EXPECT_EQ(std::ranges::count(frame.payload, static_cast<std::byte>(numbers.back())),
                  std::ssize(frame.payload));
    }
    return numbers;
}

TEST(FrameLog, GoesOnFromTheFirstFrameThatWasNotAcknowledged) {
    for (std::uint32_t arrived = 0; arrived <= 5; ++arrived) {
        FrameLog log;
        std::vector<std::uint64_t> ends{0};
        for (const std::size_t size : {1U, 9000U, 9000U, 40'000U, 3U})
            ends.push_back(ends.back() + append_numbered(log, static_cast<std::uint32_t>(ends.size()), size));
        std::vector<std::uint32_t> expected{1, 2, 3, 4, 5};
        EXPECT_EQ(take_all_unsent(log), expected);

        log.acknowledge(ends[arrived]);
        log.acknowledge(ends[arrived / 2]);
        log.rewind();
        expected.erase(expected.begin(), expected.begin() + arrived);
        EXPECT_EQ(take_all_unsent(log), expected);
    }
}

TEST(FrameLog, HasRoomAgainOnceItsWindowIsAcknowledged) {
    FrameLog log;
    std::uint64_t end = 0;
    while (log.has_room()) end += append_numbered(log, 1, 10'000);
    EXPECT_NEAR(static_cast<double>(end), mebibyte, 10'020);
    take_all_unsent(log);
    EXPECT_FALSE(log.has_room());
    log.acknowledge(end);
    EXPECT_TRUE(log.has_room());
}

TEST(FrameLog, RefusesAPositionThatThePeerCannotHaveReached) {
    FrameLog log;
    const std::size_t size = append_numbered(log, 1, 100);
    EXPECT_EQ(thrown_by([&] { log.acknowledge(size); }), Errc::protocol_error);
    take_all_unsent(log);
    EXPECT_EQ(thrown_by([&] { log.acknowledge(size - 1); }), Errc::protocol_error);
}

std::vector<Port> ports_in_subnets(std::initializer_list<std::uint64_t> subnets) {
    std::vector<Port> ports;
    for (const std::uint64_t subnet : subnets) ports.push_back(Port::named("port", subnet != 0, subnet));
    return ports;
}

TEST(Pairing, TriesActivePortsOfOneSubnetFirst) {
    Pairing pairing(ports_in_subnets({0, 7, 8}), ports_in_subnets({8, 7, 9}));
    const std::vector<PortPair> tries = pairing.first_tries();
    ASSERT_EQ(tries.size(), 9U);
    EXPECT_EQ(tries[0], (PortPair{1, 1}));
    EXPECT_EQ(tries[1], (PortPair{2, 0}));
    EXPECT_EQ(pairing.next(2), (PortPair{2, 0}));
    EXPECT_EQ(pairing.next(0), (PortPair{0, 2})) << "a port that is down takes the partner that is left";
}

TEST(Pairing, TriesEachPartnerOnceAndThenStartsAgain) {
    Pairing pairing(ports_in_subnets({1, 1, 1}), ports_in_subnets({1, 1, 1}));
    std::vector<std::uint32_t> partners;
    while (const std::optional<PortPair> pair = pairing.next(1)) partners.push_back(pair->server);
    std::ranges::sort(partners);
    EXPECT_EQ(partners, (std::vector<std::uint32_t>{0, 1, 2}));
    EXPECT_TRUE(pairing.next(1));
}

TEST(Pairing, GivesNoPartnerMoreThanItsShare) {
    Pairing pairing(ports_in_subnets({1, 1}), ports_in_subnets({1, 1, 1, 1}));
    ASSERT_EQ(pairing.rails(), 4U);
    EXPECT_TRUE(pairing.settle({0, 0}));
    EXPECT_TRUE(pairing.settle({0, 1}));
    EXPECT_FALSE(pairing.settle({0, 2}));
    EXPECT_EQ(pairing.next(2), (PortPair{1, 2}));
    EXPECT_EQ(pairing.next(0), (PortPair{0, 0}));
}

}  // namespace
}  // namespace belay::detail::multirail
