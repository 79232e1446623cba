// The library's inner data structures, each against a plain model.
#include "base/queue.hpp"
#include "connection/scatter.hpp"
#include "memory/footprint.hpp"
#include "transport/shm/ring.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <list>
#include <random>

namespace belay::detail {
namespace {

TEST(FootprintSet, AgreesWithASearchOfEveryPart) {
    struct Work {
        std::vector<Range> parts;
        Footprint footprint;
    };
    constexpr VirtualAddress base{8};
    std::mt19937 random(3);
    const auto any_range = [&] { return Range{random() % 200000, random() % (1U << (random() % 14))}; };

    FootprintSet set;
    std::list<Work> model;
    for (int round = 0; round < 3000; ++round) {
        if (model.size() > random() % 24) {
            const auto work = std::next(model.begin(), static_cast<std::ptrdiff_t>(random() % model.size()));
            set.remove(work->footprint);
            model.erase(work);
        } else {
            Work& work = model.emplace_back();
            work.parts.resize(random() % 64 == 0 ? 2100 : random() % 6);
            std::ranges::generate(work.parts, any_range);
            for (Range& part : work.parts) part.size /= 1 + (work.parts.size() / 32);
            work.footprint.cover(base, work.parts);
            set.add(work.footprint);
        }
        ASSERT_EQ(set.empty(), model.empty());

        // Most footprints live through enough of these to be indexed.
        for (int search = 0; search < 12; ++search) {
            const Range probe = any_range();
            const auto overlaps = [&](std::span<const Range> parts) {
                return std::ranges::any_of(parts, [&](const Range& part) {
                    return std::max(part.offset, probe.offset) <
                           std::min(part.offset + part.size, probe.offset + probe.size);
                });
            };
            const Footprint* found = set.find({base + probe.offset, probe.size});
            ASSERT_EQ(found != nullptr, std::ranges::any_of(model, overlaps, &Work::parts));
            ASSERT_TRUE(found == nullptr || overlaps(found->parts()));
        }
    }
}

TEST(Queue, KeepsTheOrderOfADeque) {
    std::mt19937 random(6);
    Queue<std::unique_ptr<int>> queue;
    std::deque<int> model;
    for (int round = 0; round < 20000; ++round) {
        const std::size_t wanted = round / 1000 % 2 == 0 ? 400 : 0;
        const bool grows = model.empty() || random() % 4 < (model.size() < wanted ? 3U : 1U);
        const bool in_order = random() % 4 != 0;
        if (grows) {
            queue.push_back(std::make_unique<int>(round));
            model.push_back(round);
        } else {
            const auto place = static_cast<std::ptrdiff_t>(in_order ? 0 : random() % model.size());
            in_order ? queue.pop_front() : queue.erase(queue.begin() + place);
            model.erase(model.begin() + place);
        }
        ASSERT_TRUE(
            std::ranges::equal(queue, model, {}, [](const std::unique_ptr<int>& item) { return *item; }));
    }
}

TEST(Scatter, VisitsTheBytesThatItsPagesStandFor) {
    std::mt19937 random(4);
    for (int round = 0; round < 500; ++round) {
        PageTable pages;
        std::vector<std::size_t> offset_of;
        while (offset_of.size() < 30) {
            const Range page{random() % 20, random() % 6};
            pages.append(page);
            for (std::size_t i = 0; i < page.size; ++i) offset_of.push_back(page.offset + i);
        }
        std::vector<Range> ranges(4);
        std::vector<std::size_t> expected;
        for (Range& range : ranges) {
            range = {random() % 20, 1 + (random() % 10)};
            for (std::size_t i = 0; i < range.size; ++i) expected.push_back(offset_of[range.offset + i]);
        }

        std::vector<std::size_t> visited;
        for (Scatter scatter(ranges, &pages); !scatter.done();) {
            const Range run = scatter.next(1 + (random() % 7));
            for (std::size_t i = 0; i < run.size; ++i) visited.push_back(run.offset + i);
        }
        ASSERT_EQ(visited, expected);
    }
}

// Every word of every payload is dressed up as a record of the next lap.
TEST(Ring, OldPayloadsAreNeverTakenForRecords) {
    constexpr std::size_t size = 64 * kibibyte;
    std::vector<std::uint64_t> memory(size / sizeof(std::uint64_t));
    std::atomic<std::uint64_t> consumed{0};
    shm::RingWriter writer(std::as_writable_bytes(std::span(memory)), consumed);
    shm::RingReader reader(std::as_writable_bytes(std::span(memory)), consumed);

    std::mt19937 random(5);
    std::deque<std::vector<std::uint64_t>> sent;
    std::uint64_t next_out = 0;
    std::uint64_t next_in = 0;
    while (next_in < 20000) {
        for (std::size_t burst = random() % 40; burst > 0 && writer.has_room(); --burst) {
            const std::uint64_t decoy = 0x80080 | ((consumed / size + 1 + (random() % 2)) & 0x7f);
            auto& words = sent.emplace_back(random() % (writer.max_payload() / sizeof decoy), decoy);
            const Piece payload{reinterpret_cast<std::byte*>(words.data()), words.size() * sizeof decoy};
            writer.write(sizeof next_out, payload.size, random() % 2 == 0,
                         [&](std::byte* frame) { copy_frame(frame, bytes_of(next_out), {&payload, 1}); });
            ++next_out;
        }
        for (ConstBytes head, payload; reader.read(head, payload) != shm::RingReader::Next::nothing;) {
            ASSERT_FALSE(sent.empty());
            ASSERT_EQ(load_unaligned<std::uint64_t>(head.data()), next_in++);
            ASSERT_EQ(payload.size(), sent.front().size() * sizeof(std::uint64_t));
            ASSERT_TRUE(payload.empty() ||
                        std::memcmp(payload.data(), sent.front().data(), payload.size()) == 0);
            sent.pop_front();
            reader.publish();
        }
        ASSERT_TRUE(sent.empty());
        ASSERT_TRUE(writer.has_room());
    }
}

}  // namespace
}  // namespace belay::detail
