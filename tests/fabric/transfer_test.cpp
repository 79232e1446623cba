// Moving bytes.
#include "fabric/rig.hpp"

#include <stdexcept>

namespace belay::fabric::test {
namespace {

using belay::test::adopted;
using belay::test::filled_with;

class Transfers : public OnEachProvider {};
BELAY_ON_EACH_PROVIDER(Transfers);

std::vector<std::byte> bytes_of_text(std::string_view text) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(text));
    return {bytes.begin(), bytes.end()};
}

std::uint32_t crc32c_bit_by_bit(std::span<const std::byte> bytes) {
    std::uint32_t crc = ~0U;
    for (const std::byte byte : bytes) {
        crc ^= std::to_integer<std::uint32_t>(byte);
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78);
    }
    return ~crc;
}

TEST_P(Transfers, ReachAClientWrittenInPlainC) {
    PlainClient process(options.endpoint);
    const Remote client = add(process.memory());

    const Completion<Blob> greeting = finish(read(client, Blob(12), {.trace_id = 42}));
    EXPECT_EQ(greeting.outcome.value().size, 12U);
    EXPECT_EQ(greeting.outcome->crc32c, std::nullopt);
    EXPECT_EQ(greeting.client, client.id);
    EXPECT_EQ(greeting.trace_id, 42U);
    EXPECT_TRUE(same(greeting.context->bytes(), bytes_of_text("hello from C")));

    for (const std::size_t size : {std::size_t{1}, 16 * kib + 1, 9 * mib + 3}) {
        EXPECT_TRUE(round_trip(client.at(101), size)) << size;
    }
    EXPECT_TRUE(succeeds(write(client.at(11), Blob(bytes_of_text("C++")))));
    EXPECT_EQ(service().outstanding(), 0U);
    EXPECT_EQ(process.last_words(), "the client's memory holds: hello from C++\n");
}

TEST_P(Transfers, AWriteIsInPlaceWhenItResolves) {
    options.piece_size = 100 * kib;
    const Buffer memory = adopted(mib + 2);
    const Remote client = connect(memory).at(1);
    for (std::uint64_t seed = 0; seed < 5; ++seed) {
        ASSERT_TRUE(succeeds(write(client, Blob(pattern(mib, seed)))));
        ASSERT_TRUE(same(memory.bytes().subspan(1, mib), pattern(mib, seed)));
    }
    EXPECT_TRUE(filled_with(memory.bytes().first(1), 0));
    EXPECT_TRUE(filled_with(memory.bytes().last(1), 0));
}

TEST_P(Transfers, NoBytesIsASuccess) {
    const Receipt receipt = finish(write(connect(adopted(1)), Blob(0), {.checksum = true})).outcome.value();
    EXPECT_EQ(receipt.size, 0U);
    EXPECT_EQ(receipt.crc32c, 0U);
}

TEST_P(Transfers, TheChecksumIsCrc32cInBothDirections) {
    const Remote client = connect(adopted(2 * mib));
    const RequestOptions checked{.checksum = true};
    EXPECT_EQ(finish(write(client, Blob(bytes_of_text("123456789")), checked)).outcome->crc32c, 0xe3069283);

    const std::vector<std::byte> bytes = pattern(mib + 77, 1);
    const std::uint32_t expected = crc32c_bit_by_bit(bytes);
    EXPECT_EQ(finish(write(client, Blob(bytes), checked)).outcome->crc32c, expected);
    EXPECT_EQ(finish(read(client, Blob(bytes.size()), checked)).outcome->crc32c, expected);
}

TEST_P(Transfers, MemoryInsideTheContextStaysPut) {
    struct Inline {
        std::array<std::byte, 24> bytes{};
        std::span<std::byte> destination() { return bytes; }
    };
    const Remote client = connect(adopted(24));
    ASSERT_TRUE(succeeds(write(client, Blob(pattern(24, 1)))));
    EXPECT_TRUE(same(finish(read(client, Inline{})).context->bytes, pattern(24, 1)));
}

TEST_P(Transfers, AContextThatThrowsFailsOnlyItsOwnTransfer) {
    const Remote client = connect(adopted(4 * kib));
    const Completion<Hook> done =
        finish(read(client, Hook{[]() -> std::span<std::byte> { throw std::length_error("no room"); }}));
    EXPECT_TRUE(failed(done.outcome, {Errc::task_failed, "no room"}));
    EXPECT_EQ(done.outcome.error().effect(), Effect::none);
    EXPECT_THROW(done.outcome.value(), std::length_error);
    EXPECT_TRUE(done.context);
    EXPECT_TRUE(round_trip(client));
}

TEST_P(Transfers, ARemoteRangeThatWrapsRoundMovesNothing) {
    Remote client = connect(adopted(kib));
    client.memory.remote_address = ~std::uint64_t{0} - 4;
    EXPECT_TRUE(failed(finish(write(client, Blob(8))).outcome, {Errc::out_of_bounds, Effect::none}));
}

TEST_P(Transfers, ClientsTakeTurns) {
    options.max_in_flight = 1;
    const std::array clients{connect(adopted(kib)), connect(adopted(kib))};
    std::atomic<bool> all_submitted = false;
    std::array<std::byte, 8> bytes{};
    std::string turns;

    std::vector<Transfer<Hook>> transfers;
    for (const char name : std::string_view("aaaabbbb")) {
        transfers.push_back(write(clients.at(name - 'a'), Hook{[&, name] {
                                      all_submitted.wait(false);
                                      turns += name;
                                      return std::span(bytes);
                                  }}));
    }
    all_submitted = true;
    all_submitted.notify_all();
    for (Transfer<Hook>& transfer : transfers) ASSERT_TRUE(succeeds(std::move(transfer)));
    // The first may have had a turn before the second was heard of.
    EXPECT_TRUE(turns == "abababab" || turns == "aabababb") << turns;
}

}  // namespace
}  // namespace belay::fabric::test
