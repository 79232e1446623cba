// Storage that is registered ahead, and the cache.
#include "fabric/rig.hpp"

namespace belay::fabric::test {
namespace {

class Registration : public OnOneProvider {
protected:
    Registration() { options.cache_entries = 3; }
    void TearDown() override { destroy_service(); }

    std::span<std::byte> page(std::size_t index, std::size_t count = 1) {
        return std::span(pages_).subspan(index * 4 * kib, count * 4 * kib);
    }

    // Transfers `memory`, and says whether it was registered already.
    bool hits(std::span<std::byte> memory, Direction direction = Direction::to_client) {
        if (!client_) client_ = connect(belay::test::adopted(pages_.size()));
        const CacheStats before = service().cache_stats();
        const Hook context{[memory] { return memory; }};
        EXPECT_TRUE(succeeds(service().transfer(Request(client_->id, client_->memory, direction, context))));
        const CacheStats now = service().cache_stats();
        EXPECT_EQ(now.hits + now.misses, before.hits + before.misses + 1);
        return now.hits > before.hits;
    }

private:
    std::vector<std::byte> pages_ = std::vector<std::byte>(64 * kib);
    std::optional<Remote> client_;
};

TEST_F(Registration, ARegistrationServesWhatItCovers) {
    EXPECT_FALSE(hits(page(1, 4)));
    EXPECT_TRUE(hits(page(1, 4)));
    EXPECT_TRUE(hits(page(4)));
    EXPECT_FALSE(hits(page(4, 2)));
    EXPECT_FALSE(hits(page(0, 2)));
}

TEST_F(Registration, ASourceIsNotRegisteredForWriting) {
    EXPECT_FALSE(hits(page(0), Direction::to_client));
    EXPECT_FALSE(hits(page(0), Direction::from_client));
    EXPECT_FALSE(hits(page(1), Direction::from_client));
    EXPECT_TRUE(hits(page(1), Direction::to_client));
}

TEST_F(Registration, TheLeastRecentlyUsedGoesFirst) {
    for (std::size_t i = 0; i < 3; ++i) EXPECT_FALSE(hits(page(i)));
    EXPECT_TRUE(hits(page(0)));
    EXPECT_FALSE(hits(page(3)));
    EXPECT_EQ(service().cache_stats().entries, 3U);
    EXPECT_TRUE(hits(page(0)));
    EXPECT_FALSE(hits(page(1)));
}

TEST_F(Registration, TheCacheKeepsToItsBytes) {
    options.cache_bytes = 8 * kib;
    for (std::size_t i = 0; i < 3; ++i) EXPECT_FALSE(hits(page(i)));
    EXPECT_EQ(service().cache_stats().bytes, 8 * kib);
    EXPECT_FALSE(hits(page(4, 3)));
    EXPECT_FALSE(hits(page(4, 3)));
    EXPECT_TRUE(hits(page(2))) << "what can never fit should evict nothing";
}

TEST_F(Registration, WithNoEntriesNothingIsKept) {
    options.cache_entries = 0;
    EXPECT_FALSE(hits(page(0)));
    EXPECT_FALSE(hits(page(0)));
    EXPECT_EQ(service().cache_stats().entries, 0U);
}

TEST_F(Registration, MemoryInsideAContextIsNotKept) {
    struct Inline {
        std::array<std::byte, 64> bytes{};
        std::span<const std::byte> source() const { return bytes; }
    };
    EXPECT_TRUE(succeeds(write(connect(belay::test::adopted(kib)), Inline{})));
    EXPECT_EQ(service().cache_stats().entries, 0U);
}

TEST_F(Registration, StorageIsNeverEvicted) {
    service().register_storage(page(8, 4));
    service().register_read_only_storage(page(12));
    for (std::size_t i = 0; i < 5; ++i) EXPECT_FALSE(hits(page(i)));
    EXPECT_TRUE(hits(page(9), Direction::from_client));
    EXPECT_TRUE(hits(page(12)));
    EXPECT_FALSE(hits(page(12), Direction::from_client));
    EXPECT_TRUE(throws([&] { service().register_storage({}); }, {Errc::invalid_argument, "empty"}));
}

TEST_F(Registration, InvalidationDropsExactlyWhatOverlaps) {
    service().register_storage(page(3, 2));
    for (std::size_t i = 0; i < 3; ++i) EXPECT_FALSE(hits(page(i)));
    EXPECT_TRUE(service().invalidate(page(1)));
    EXPECT_TRUE(service().invalidate(page(4)));
    EXPECT_TRUE(service().invalidate({}));
    EXPECT_TRUE(hits(page(0)));
    EXPECT_TRUE(hits(page(2)));
    EXPECT_FALSE(hits(page(1)));
    EXPECT_FALSE(hits(page(3)));
}

TEST_F(Registration, ABufferIsRegisteredUntilItsLastSliceGoes) {
    std::weak_ptr<void> owner;
    Buffer arena = service().register_buffer(belay::test::adopted(16 * kib, &owner));
    Buffer slice = std::exchange(arena, {}).slice(kib, kib);
    EXPECT_TRUE(hits(slice.mutable_bytes(), Direction::from_client));
    EXPECT_FALSE(owner.expired());
    slice = {};
    EXPECT_TRUE(owner.expired());
}

TEST_F(Registration, ABuffersEndDropsItsOwnRegistrationAndWhatIsCachedOfIt) {
    EXPECT_FALSE(hits(page(0)));
    const Buffer memory = Buffer::adopt(page(0, 4), nullptr);
    Buffer first = service().register_buffer(memory),
           second = service().register_buffer(memory.slice(0, kib));
    second = {};
    EXPECT_EQ(service().cache_stats().entries, 0U);
    EXPECT_TRUE(hits(page(3)));
    first = {};
    EXPECT_FALSE(hits(page(3)));
}

TEST_F(Registration, AReadOnlyBufferIsRegisteredAsASource) {
    const Buffer source = service().register_buffer(Buffer::adopt_read_only(page(0), nullptr));
    EXPECT_TRUE(hits(page(0)));
    EXPECT_FALSE(hits(page(0), Direction::from_client));
    EXPECT_TRUE(throws([&] { return service().register_buffer({}); }, {Errc::invalid_argument, "empty"}));
}

TEST_F(Registration, ABufferMayOutliveItsService) {
    std::weak_ptr<void> owner;
    Buffer arena = service().register_buffer(belay::test::adopted(kib, &owner));
    destroy_service();
    EXPECT_FALSE(owner.expired());
    arena = {};
    EXPECT_TRUE(owner.expired());
}

TEST_F(Registration, AContextMayInvalidateItsMemoryAsItIsDestroyed) {
    struct SelfInvalidating {
        std::shared_ptr<std::vector<std::byte>> bytes;
        std::span<const std::byte> source() const { return *bytes; }
    };
    const Remote client = connect(belay::test::adopted(kib));
    Service& running = service();
    const auto invalidate_and_free = [&](std::vector<std::byte>* bytes) {
        running.invalidate(*bytes);
        delete bytes;
        ++fates[0].destroyed;
    };
    for (const bool checksum : {false, true}) {
        SelfInvalidating context{{new std::vector<std::byte>(kib), invalidate_and_free}};
        write(client, std::move(context), {.checksum = checksum}).then([](auto) {});
    }
    await_that([&] { return fates[0].destroyed == 2; });
    EXPECT_EQ(service().cache_stats().entries, 0U);
}

}  // namespace
}  // namespace belay::fabric::test
