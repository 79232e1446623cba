#include "connection/transfers/segment_list.hpp"

#include <gtest/gtest.h>

namespace belay::detail {
namespace {

const MemoryRange local_memory{VirtualAddress{0x10000}, 100};
constexpr Range remote_part{1000, 200};

TEST(SegmentList, FindsEverySegmentThatIsOutOfBounds) {
    constexpr std::size_t half = SIZE_MAX / 2;
    const std::vector<std::size_t> numbers{0,   1,        99,   100,      101,           200,
                                           201, half / 2, half, half + 1, SIZE_MAX - 99, SIZE_MAX};
    for (const std::size_t local : numbers) {
        for (const std::size_t remote : numbers) {
            for (const std::size_t size : numbers) {
                const std::vector<Segment> segments{{0, 0, 1}, {local, remote, size}, {1, 1, 1}};
                EXPECT_EQ(SegmentList(segments, local_memory, remote_part).within_bounds(),
                          fits(local, size, local_memory.size) && fits(remote, size, remote_part.size))
                    << local << ", " << remote << ", " << size;
            }
        }
    }
}

TEST(SegmentList, TakesAsManyBytesAsItSaysWhetherOrNotTheSegmentsAreAlike) {
    for (std::size_t first = 1; first < 10; ++first) {
        for (std::size_t others = 1; others < 10; ++others) {
            const std::vector<Segment> segments{{0, 0, first}, {20, 20, others}, {40, 40, others}};
            std::array<Extent, 2> spare{};
            SegmentList::Position position;
            std::size_t room = 100;
            SegmentList(segments, local_memory, remote_part).take(position, room, nullptr, spare);
            EXPECT_EQ(100 - room, first + others) << first << ", " << others;
        }
    }
}

TEST(SegmentList, GivesEachByteOnceWhateverTheRoom) {
    const std::vector<Segment> full{{90, 0, 10}, {0, 170, 30}, {50, 50, 1}, {5, 20, 7}};
    std::vector<Segment> with_empty = full;
    with_empty.insert(with_empty.begin() + 1, {100, 200, 0});
    std::vector<std::pair<std::size_t, std::size_t>> expected;
    for (const Segment& segment : full) {
        for (std::size_t at = 0; at < segment.size; ++at)
            expected.emplace_back(segment.local_offset + at, remote_part.offset + segment.remote_offset + at);
    }
    for (const std::vector<Segment>& segments : {full, with_empty}) {
        const SegmentList list(segments, local_memory, remote_part);
        EXPECT_EQ(list.size(), expected.size());
        EXPECT_EQ(list.local_ranges().size(), full.size());
        for (std::size_t most = 1; most <= expected.size() + 1; ++most) {
            std::vector<std::pair<std::size_t, std::size_t>> moved;
            for (SegmentList::Position position; !list.is_end(position);) {
                std::array<Extent, 3> spare{};
                std::size_t room = most;
                const std::size_t first_local = list.local_from(position).next(1).offset,
                                  before = moved.size();
                for (const Extent& extent : list.take(position, room, nullptr, spare)) {
                    for (std::size_t at = 0; at < extent.size; ++at)
                        moved.emplace_back(number_of(extent.local) - number_of(local_memory.start) + at,
                                           extent.remote + at);
                }
                ASSERT_EQ(moved.size() - before, most - room);
                ASSERT_EQ(moved.at(before).first, first_local);
            }
            EXPECT_EQ(moved, expected) << most << " bytes at a time";
        }
    }
}

}  // namespace
}  // namespace belay::detail
