// What makes up for a library that reorders, as EFA does and no provider that the tests can run.

#include "transport/carrier/carrier_rail.hpp"
#include "transport/carrier/packet_stream.hpp"
#include "transport/framing.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace belay::detail {
namespace {

/// Keeps what it is given, for the test to deliver.
class IdleCarrier final : public Carrier {
public:
    explicit IdleCarrier(const CarrierTraits& traits = {})
        : Carrier(traits, traits.over_socket ? Staging::socket_packet_size : 4 * kibibyte) {
        std::iota(free_slots.begin(), free_slots.end(), 0);
    }

    bool send(std::size_t slot, std::size_t size) noexcept override {
        if (accepting) sent.push_back({slot, size});
        return accepting;
    }
    bool send_at_once(ConstBytes front, ConstBytes rest) noexcept override {
        if (sends_at_once) sent_at_once.push_back({Blob(front.begin(), front.end()), rest});
        return sends_at_once;
    }
    void receive_again(std::size_t slot) noexcept override { free_slots.push_back(slot); }
    void free_receive_pages() noexcept override {
        for (const std::size_t slot : free_slots) Staging::free_pages(staging().receive_slot(slot));
    }

    Blob address() const override { return {}; }
    void connect(ConstBytes /*address*/, CarrierEvents& /*events*/) override {}
    bool close() noexcept override { return endpoint_closes; }
    Started post(std::size_t /*index*/, const RailRequest& /*request*/) override { return Started::later; }
    bool progress() noexcept override { return false; }
    Sleep prepare_to_sleep() noexcept override { return Sleep::on_timer; }
    int fd() const noexcept override { return -1; }
    std::unique_ptr<OpenWindow> open_window(MemoryRange /*memory*/, const Gpu* /*gpu*/,
                                            Access /*access*/) override {
        return std::make_unique<Window>(window_closes);
    }
    std::unique_ptr<RemoteKey> import_key(const CarrierKey& /*key*/) override { return nullptr; }

    struct Window final : OpenWindow {
        explicit Window(const bool& closes) : closes(closes) {}
        bool close() noexcept override { return closes; }
        const bool& closes;
    };

    bool endpoint_closes = true, window_closes = true;
    bool accepting = true;
    bool sends_at_once = false;
    std::vector<std::pair<Blob, ConstBytes>> sent_at_once;
    std::vector<std::pair<std::size_t, std::size_t>> sent;
    std::vector<std::size_t> free_slots = std::vector<std::size_t>(Staging::receive_slots);
};

struct PacketEnd {
    PacketEnd(std::uint64_t cookie, std::uint64_t peer_cookie, bool over_socket = false)
        : carrier({.library = "", .lanes = "", .devices = {}, .over_socket = over_socket}),
          stream(carrier, cookie) {
        stream.set_peer_cookie(peer_cookie);
    }

    void send(std::uint64_t number) {
        stream.add(bytes_of(number), {});
        stream.flush();
    }
    void send(std::uint64_t number, Bytes payload) {
        const Piece piece{payload.data(), payload.size()};
        stream.add(bytes_of(number), {&piece, 1});
    }
    void deliver(std::size_t position, PacketEnd& to) {
        const auto [slot, size] = carrier.sent[position];
        carrier.sent.erase(carrier.sent.begin() + static_cast<std::ptrdiff_t>(position));
        ASSERT_FALSE(to.carrier.free_slots.empty()) << "a packet found no slot";
        const std::size_t landing = to.carrier.free_slots.back();
        std::ranges::copy(carrier.staging().send_slot(slot).first(size),
                          to.carrier.staging().receive_slot(landing).begin());
        if (to.stream.on_received(landing, size)) to.carrier.free_slots.pop_back();
        stream.on_sent(slot);
    }
    void read() {
        for (; stream.front(); stream.pop_front()) {
            parse_whole_frames(*stream.front(), [this](ConstBytes head, ConstBytes /*payload*/) {
                received.push_back(load_unaligned<std::uint64_t>(head.data()));
                return true;
            });
        }
        stream.flush();
    }

    IdleCarrier carrier;
    PacketStream stream;
    std::vector<std::uint64_t> received;
};

TEST(Packets, ArriveInOrderAndWithinTheSlotsHoweverTheyAreShuffledOrTurnedDown) {
    std::mt19937 random(1);
    PacketEnd one(1, 2), other(2, 1);
    std::vector<std::uint64_t> sent;
    for (int step = 0; step < 20'000; ++step) {
        one.carrier.accepting = random() % 8 != 0;
        if (one.stream.has_room()) one.send(sent.emplace_back(step));
        if (!one.carrier.sent.empty() && random() % 2 == 0)
            one.deliver(random() % one.carrier.sent.size(), other);
        if (random() % 16 == 0) other.read();
        if (!other.carrier.sent.empty() && random() % 4 == 0) other.deliver(0, one);
        one.stream.flush();
    }
    ASSERT_GT(other.received.size(), 1000U);
    ASSERT_GE(other.received.size() + Staging::window, sent.size());
    sent.resize(other.received.size());
    EXPECT_EQ(other.received, sent);
    EXPECT_FALSE(one.stream.broken() || other.stream.broken());
}

TEST(Packets, OneForAnEarlierOwnerOfTheAddressIsIgnored) {
    PacketEnd late(1, 2), newcomer(3, 4);
    late.send(7);
    late.deliver(0, newcomer);
    EXPECT_FALSE(newcomer.stream.front() || newcomer.stream.heard_from_peer() || newcomer.stream.broken());
}

TEST(Packets, OneThatComesTwiceBreaksTheStream) {
    PacketEnd one(1, 2), other(2, 1);
    one.send(7);
    one.carrier.sent.push_back(one.carrier.sent.front());
    one.deliver(0, other);
    one.deliver(0, other);
    EXPECT_TRUE(other.stream.broken());
}

TEST(Packets, LargeOnesWaitForTheReaderLongBeforeTheSlotsRunOut) {
    PacketEnd one(1, 2, true), other(2, 1, true);
    Blob payload(one.stream.max_payload());
    for (std::size_t round = 1; round <= 3 * Staging::window; ++round) {
        while (one.stream.has_room()) one.send(round, payload);
        ASSERT_EQ(one.carrier.sent.size(), PacketStream::most_unread_bytes / payload.size());
        while (!one.carrier.sent.empty()) one.deliver(0, other);
        ASSERT_FALSE(one.stream.has_room());
        other.read();
        ASSERT_EQ(other.carrier.sent.size(), 1U) << "it is to return the credit";
        other.deliver(0, one);
    }
}

TEST(Packets, ALargePayloadGoesFromWhereItIsAndBehindLittleElse) {
    PacketEnd one(1, 2, true);
    one.carrier.sends_at_once = true;
    Blob small(kibibyte), large(64 * kibibyte);
    for (int count = 0; count < 100; ++count) one.send(1, small);
    one.send(2, large);
    one.stream.flush();

    EXPECT_EQ(one.carrier.sent.size(), 1U);
    ASSERT_EQ(one.carrier.sent_at_once.size(), 1U);
    const auto& [front, rest] = one.carrier.sent_at_once.front();
    EXPECT_EQ(front.size(), sizeof(PacketStream::Header) + sizeof(FramePrefix) + sizeof(std::uint64_t));
    EXPECT_EQ(load_unaligned<PacketStream::Header>(front.data()).number, 1U);
    EXPECT_EQ(rest.data(), large.data());
}

std::size_t resident_slot_bytes(const PacketEnd& end) {
    const Bytes all = end.carrier.staging().all();
    std::vector<unsigned char> pages(round_up(all.size(), page_size()) / page_size());
    EXPECT_EQ(mincore(all.data(), all.size(), pages.data()), 0);
    return page_size() * std::ranges::count_if(pages, [](unsigned char page) { return (page & 1U) != 0; });
}

TEST(Packets, ShrinkingSparesThoseOnTheirWayAndThenLeavesLittleResident) {
    PacketEnd one(1, 2, true), other(2, 1, true);
    Blob payload(one.stream.max_payload(), std::byte{0x5a});
    for (const std::uint64_t number : {1, 2}) one.send(number, payload);
    one.stream.shrink();
    while (!one.carrier.sent.empty()) one.deliver(0, other);
    other.stream.shrink();
    ASSERT_TRUE(other.stream.front());
    EXPECT_TRUE(std::ranges::equal(other.stream.front()->last(payload.size()), payload));
    other.read();

    for (PacketEnd* end : {&one, &other}) {
        ASSERT_TRUE(end->stream.can_shrink());
        ASSERT_GE(resident_slot_bytes(*end), 2 * payload.size());
        end->stream.shrink();
        EXPECT_FALSE(end->stream.can_shrink());
        EXPECT_LT(resident_slot_bytes(*end), payload.size());
    }
}

struct RefusedClose : testing::Test {
    using Peer = ExportedKey::Peer;

    IdleCarrier carrier;
    int cuts = 0;
    CarrierRail rail{carrier, [] {}, [this](std::uint64_t) { ++cuts; }};
    std::array<std::byte, 64> memory{};
    Region region{Bytes(memory), nullptr, true};
    std::unique_ptr<ExportedKey> key = rail.export_key(region, region.range(), Access::read_write);
};

TEST_F(RefusedClose, AReleasedKeyIsNotFencedUntilItsRegistrationCloses) {
    carrier.window_closes = false;
    EXPECT_FALSE(key->fence(Peer::released));
    carrier.window_closes = true;
    EXPECT_TRUE(key->fence(Peer::released));
    EXPECT_EQ(cuts, 0);
}

TEST_F(RefusedClose, AnOverdueKeyIsNotFencedUntilBothItsRegistrationAndTheEndpointClose) {
    for (bool* closes : {&carrier.endpoint_closes, &carrier.window_closes}) {
        *closes = false;
        EXPECT_FALSE(key->fence(Peer::overdue));
        EXPECT_FALSE(rail.quiesce());
        *closes = true;
    }
    EXPECT_TRUE(key->fence(Peer::overdue));
    EXPECT_TRUE(rail.quiesce());
}

}  // namespace
}  // namespace belay::detail
