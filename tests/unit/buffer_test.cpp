#include "thrown.hpp"

#include <belay/belay.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <random>
#include <thread>

namespace belay::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t mib = std::size_t{1} << 20;

bool all_are(const Buffer& buffer, std::byte value) {
    return std::ranges::all_of(buffer.bytes(), [value](std::byte byte) { return byte == value; });
}

std::uintptr_t address_of(const Buffer& buffer) {
    return reinterpret_cast<std::uintptr_t>(buffer.bytes().data());
}

template <class T>
concept Loadable = requires(Buffer buffer) { buffer.load<T>(); };

static_assert(Loadable<std::uint64_t> && Loadable<Token>);
static_assert(!Loadable<int*> && !Loadable<std::string> && !Loadable<std::string_view> &&
              !Loadable<std::span<int>>);

TEST(Pool, ReusedMemoryIsZeroedAgain) {
    Worker worker;
    for (const std::size_t size : {std::size_t{1}, std::size_t{5000}, mib, 20 * mib}) {
        Buffer first = worker.allocate(size);
        const std::uintptr_t address = address_of(first);
        std::ranges::fill(first.mutable_bytes(), std::byte{0xee});
        first = {};
        const Buffer second = worker.allocate(size);
        EXPECT_EQ(address_of(second), address);
        EXPECT_TRUE(all_are(second, std::byte{0})) << size;
    }
}

TEST(Pool, LiveBuffersNeverOverlapAndKeepTheirAlignment) {
    Worker worker;
    std::mt19937_64 random(1);
    std::vector<std::pair<Buffer, std::byte>> live(64);
    for (int round = 0; round < 3000; ++round) {
        auto& [buffer, mark] = live[random() % live.size()];
        ASSERT_TRUE(!buffer || all_are(buffer, mark));
        const std::size_t size = random() % (std::size_t{1} << (random() % 18));
        const std::size_t alignment = std::size_t{1} << (random() % 15);
        buffer = worker.allocate(size, std::align_val_t{alignment});
        ASSERT_EQ(buffer.size(), size);
        ASSERT_EQ(address_of(buffer) % alignment, 0U);
        ASSERT_TRUE(all_are(buffer, std::byte{0}));
        mark = static_cast<std::byte>(1 + (round % 255));
        std::ranges::fill(buffer.mutable_bytes(), mark);
    }
    live.clear();
    EXPECT_EQ(worker.stats().bytes_allocated, 0U);
}

TEST(Pool, LongUnusedSlabsGoBackToTheSystem) {
    Worker worker({.pool_idle_time = 1ms});
    const Buffer kept = worker.copy("kept");
    const std::size_t baseline = worker.stats().bytes_mapped;
    worker.allocate(64 * mib);
    EXPECT_GE(worker.stats().bytes_mapped, baseline + (64 * mib));
    for (int wait = 0; wait < 2000 && worker.stats().bytes_mapped > baseline; ++wait)
        worker.run(worker.sleep(5ms));
    EXPECT_EQ(worker.stats().bytes_mapped, baseline);
    EXPECT_EQ(kept.text(), "kept");
}

TEST(Pool, BuffersOutliveTheirWorkerAndAreFreedOnOtherThreads) {
    std::vector<std::thread> threads;
    {
        Worker worker;
        for (int thread = 0; thread < 4; ++thread) {
            std::vector<Buffer> buffers(500);
            for (Buffer& buffer : buffers) buffer = worker.copy("still here");
            threads.emplace_back([buffers = std::move(buffers)]() mutable {
                for (Buffer& buffer : buffers) EXPECT_EQ(std::exchange(buffer, {}).text(), "still here");
            });
        }
    }
    for (std::thread& thread : threads) thread.join();
}

TEST(Pool, ImpossibleRequestsAreErrors) {
    Worker worker;
    EXPECT_EQ(thrown_by([&] { worker.allocate(SIZE_MAX); }), Errc::out_of_memory);
    EXPECT_EQ(thrown_by([&] { worker.allocate(std::size_t{1} << 50); }), Errc::out_of_memory);
    EXPECT_EQ(thrown_by([&] { worker.allocate(8, std::align_val_t{24}); }), Errc::invalid_argument);
    EXPECT_TRUE(worker.allocate(0));
}

TEST(Buffer, SliceKeepsEveryOwnerUntilItGoes) {
    auto memory = std::make_shared<std::array<std::byte, 64>>();
    auto page = std::make_shared<int>();
    const std::weak_ptr<void> memory_alive = memory;
    const std::weak_ptr<void> page_alive = page;
    const std::span<std::byte> bytes = *memory;

    Buffer whole = Buffer::adopt(bytes, std::move(memory));
    Buffer slice = whole.with_owner(std::move(page)).slice(8, 8);
    EXPECT_EQ(slice.bytes().data(), &bytes[8]);
    EXPECT_FALSE(page_alive.expired());
    slice = {};
    EXPECT_TRUE(page_alive.expired());
    EXPECT_FALSE(memory_alive.expired());
    whole = {};
    EXPECT_TRUE(memory_alive.expired());
}

TEST(Buffer, TypedAccessChecksSizeAndAlignment) {
    Worker worker;
    const Buffer buffer = worker.allocate(20);
    buffer.store<std::uint64_t>(7, 8);
    EXPECT_EQ(buffer.load<std::uint64_t>(8), 7U);
    EXPECT_EQ(buffer.as<std::uint32_t>().size(), 5U);
    EXPECT_EQ(thrown_by([&] { buffer.load<std::uint64_t>(16); }), Errc::out_of_bounds);
    EXPECT_EQ(thrown_by([&] { buffer.load<std::uint64_t>(SIZE_MAX - 7); }), Errc::out_of_bounds);
    EXPECT_EQ(thrown_by([&] { buffer.store<std::uint64_t>(1, 4); }), Errc::misaligned);
    EXPECT_EQ(thrown_by([&] { buffer.as<std::uint64_t>(); }), Errc::out_of_bounds);
    EXPECT_EQ(thrown_by([&] { buffer.slice(1, SIZE_MAX); }), Errc::out_of_bounds);
}

TEST(Buffer, ReadOnlyMemoryCannotBeWritten) {
    static constexpr std::array<std::byte, 2> constant{std::byte{'o'}, std::byte{'k'}};
    const Buffer buffer = Buffer::adopt_read_only(constant, nullptr);
    EXPECT_EQ(buffer.text(), "ok");
    EXPECT_EQ(buffer.as<const char>().size(), 2U);
    EXPECT_EQ(thrown_by([&] { buffer.mutable_bytes(); }), Errc::access_denied);
    EXPECT_EQ(thrown_by([&] { buffer.slice(0, 1).store('x'); }), Errc::access_denied);
}

TEST(Pool, ABlockThatIsKeptDoesNotPinItsFreedNeighbours) {
    constexpr std::size_t most_in_use = 4 * mib;
    Worker worker;
    std::vector<Buffer> kept;
    for (std::size_t size = 1024; size <= 32768; size += std::bit_floor(size) / 4) {
        std::vector<Buffer> blocks;
        while (worker.stats().bytes_allocated + size <= most_in_use) {
            ASSERT_TRUE(all_are(blocks.emplace_back(worker.allocate(size)), std::byte{0}));
            std::ranges::fill(blocks.back().mutable_bytes(), std::byte{1});
        }
        for (std::size_t index = 0; index < blocks.size(); index += mib / size) kept.push_back(blocks[index]);
    }
    EXPECT_LE(worker.stats().bytes_mapped, 3 * most_in_use);
    for (const Buffer& block : kept) EXPECT_TRUE(all_are(block, std::byte{1}));
}

TEST(Buffer, PreparingChangesNoByteAndKeepsNoHold) {
    Worker worker;
    Buffer buffer = worker.allocate(4 * mib);
    std::ranges::fill(buffer.mutable_bytes(), std::byte{3});
    worker.run(worker.prepare(buffer));
    EXPECT_TRUE(all_are(buffer, std::byte{3}));
    buffer = {};
    EXPECT_EQ(worker.stats().bytes_allocated, 0U);
}

TEST(Options, OneOutOfRangeIsNamed) {
    try {
        const Worker worker({.shm = {.ring_size = 100000}});
        FAIL() << "it was accepted";
    } catch (const Exception& exception) {
        EXPECT_EQ(exception.code(), Errc::invalid_argument);
        EXPECT_NE(std::string_view(exception.what()).find("shm.ring_size"), std::string_view::npos);
    }
}

}  // namespace
}  // namespace belay::test
