// The two sides of a landing area, without a link around them.
#include "transport/shm/landing.hpp"

#include <belay/worker.hpp>

#include <gtest/gtest.h>
#include <sys/socket.h>

namespace belay::detail::shm {
namespace {

std::array<int, 2> unix_sockets() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()), 0);
    return ends;
}

struct LandingSides {
    /// Returns whether the reader had an area to offer.
    bool share_area() {
        reader.offer_area(receiving);
        Descriptor file;
        if (!sending.receive(file)) return false;
        writer.attach(file);
        return true;
    }
    /// Returns an empty Buffer if there was no room.
    Buffer pass(std::size_t size, int value) {
        Landed place{};
        const std::vector bytes(size, static_cast<std::byte>(value));
        if (writer.can_copy_small(size)) {
            place = writer.copy_small(bytes);
        } else if (!writer.try_copy(bytes, place)) {
            return {};
        }
        if (!reader.admit(place)) throw std::logic_error("the reader refused the writer's place");
        Buffer payload = reader.take(nullptr, place).adopt_payload(reader.block());
        EXPECT_EQ(payload.size(), size);
        return payload;
    }

    std::array<int, 2> sockets = unix_sockets();
    Channel sending{Descriptor(sockets[0]), 0}, receiving{Descriptor(sockets[1]), 0};
    LandingWriter writer{sending};
    LandingReader reader;
};

TEST(Landing, APayloadThatIsKeptIsNeverOverwritten) {
    LandingSides sides;
    ASSERT_TRUE(sides.share_area());
    const std::array<std::size_t, 8> sizes{65, 128, 129, 4096, 1000, 32 * kibibyte, 40'000, largest_landing};
    std::vector<std::pair<Buffer, int>> kept;
    std::size_t landed = 0;
    for (int count = 0; count < 3000; ++count) {
        const Buffer payload = sides.pass(sizes[(count / 3) % sizes.size()], count);
        landed += payload.size();
        if (payload && count % 401 == 0) kept.emplace_back(payload, count);
    }
    EXPECT_GT(landed, 50 * mebibyte) << "the chunks did not come back";
    for (const auto& [payload, value] : kept)
        EXPECT_EQ(std::ranges::count(payload.bytes(), static_cast<std::byte>(value)),
                  std::ssize(payload.bytes()));
}

TEST(Landing, AFullAreaHasRoomAgainOnceItsPayloadsGo) {
    LandingSides sides;
    ASSERT_TRUE(sides.share_area());
    std::vector<Buffer> kept;
    while (Buffer payload = kept.size() < 1000 ? sides.pass(4096, 1) : Buffer())
        kept.push_back(std::move(payload));
    EXPECT_EQ(kept.size(), 504U);
    kept.clear();
    EXPECT_TRUE(sides.pass(largest_landing, 1));
}

Task<> drop_all_but_the_last(std::vector<Message>& messages) {
    messages.erase(messages.begin(), messages.end() - 1);
    co_return;
}

TEST(Landing, MessagesThatAreDroppedInATurnFreeTheirBlocksByItsEndAndNoOther) {
    LandingSides sides;
    ASSERT_TRUE(sides.share_area());
    const auto fill_area = [&sides](int value) {
        std::vector<Message> messages;
        while (Buffer payload = messages.size() < 100'000 ? sides.pass(100, value) : Buffer())
            messages.push_back(Internals::make<Message>(std::move(payload), Tag{}));
        return messages;
    };
    std::vector<Message> first = fill_area(1);
    const std::size_t capacity = first.size(), per_block = chunk_size / 128;
    Worker worker;
    worker.run(drop_all_but_the_last(first));
    EXPECT_EQ(fill_area(2).size(), capacity - per_block);
    EXPECT_EQ(std::ranges::count(first.front().bytes(), std::byte{1}), 100);
}

TEST(Landing, APlaceThatIsNotTheSendersIsRefused) {
    EXPECT_FALSE(LandingReader().admit({0, 100})) << "there is no area";
    constexpr std::uint32_t chunk = 32 * kibibyte;
    for (const Landed place :
         {Landed{0, 100}, Landed{64, 100}, Landed{128, 0}, Landed{128, chunk}, Landed{chunk + 64, 100},
          Landed{63 * chunk, 100}, Landed{62 * chunk, chunk + 1}, Landed{chunk, largest_landing + 1},
          Landed{~0U - chunk + 1, chunk}}) {
        LandingSides sides;
        ASSERT_TRUE(sides.share_area());
        const Buffer first = sides.pass(100, 1);
        EXPECT_FALSE(sides.reader.admit(place)) << place.size << " bytes at " << place.offset;
    }
}

TEST(Landing, PayloadsThatOutliveTheirConnectionsHoldABoundedNumberOfAreas) {
    std::vector<Buffer> kept;
    for (int count = 0; count < 40; ++count) {
        LandingSides sides;
        if (sides.share_area()) kept.push_back(sides.pass(100, count));
    }
    ASSERT_EQ(kept.size(), 32U);
    EXPECT_EQ(kept.back().bytes().back(), std::byte{31});
    kept.pop_back();
    EXPECT_TRUE(LandingSides().share_area());
}

}  // namespace
}  // namespace belay::detail::shm
