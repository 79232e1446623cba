#include "sites/site.hpp"
#include "support/captured_log.hpp"

#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <sstream>

namespace belay::test {
namespace {

const std::string huge_page_counters = "/sys/kernel/mm/hugepages/hugepages-2048kB/";
const std::string general_policy = "/sys/kernel/mm/transparent_hugepage/enabled";
const std::string shared_memory_policy = "/sys/kernel/mm/transparent_hugepage/shmem_enabled";

std::size_t free_huge_pages() {
    std::size_t count = 0;
    std::ifstream(huge_page_counters + "free_hugepages") >> count;
    return count;
}

/// The rest of the line that starts with `field` in the kernel's account of the mapping that holds `buffer`.
std::string mapping_field(const Buffer& buffer, const std::string& field) {
    const auto address = reinterpret_cast<std::uintptr_t>(buffer.bytes().data());
    std::ifstream mappings("/proc/self/smaps");
    bool inside = false;
    for (std::string line; std::getline(mappings, line);) {
        std::uintptr_t start = 0, end = 0;
        char dash = 0;
        if (std::istringstream(line) >> std::hex >> start >> dash >> end && dash == '-')
            inside = start <= address && address < end;
        if (inside && line.starts_with(field + ":")) return line.substr(field.size() + 1);
    }
    give_up("the mapping has no " + field);
}

std::size_t kernel_page_size(const Buffer& buffer) {
    return std::stoul(mapping_field(buffer, "KernelPageSize")) * kib;
}

std::size_t bytes_in_huge_pages(const Buffer& buffer) {
    return std::stoul(mapping_field(buffer, "ShmemPmdMapped")) * kib;
}

std::size_t resident_bytes(const Buffer& buffer) { return std::stoul(mapping_field(buffer, "Rss")) * kib; }

TEST(HugePages, EverySlabStartsAtAHugePage) {
    std::vector<Buffer> kept;
    for (const std::size_t size : {std::size_t{1}, 3 * mib, 17 * mib, 64 * mib, 5 * mib}) {
        kept.push_back(Worker().allocate(size));
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(kept.back().bytes().data()) % (2 * mib), 0U) << size;
    }
}

TEST(HugePages, LargeSlabsAreAdvisedAndASmallProgramsAreNot) {
    if (!std::filesystem::exists(shared_memory_policy))
        GTEST_SKIP() << "the kernel has no transparent huge pages";
    Worker worker;
    EXPECT_FALSE(contains(mapping_field(worker.allocate(mib), "VmFlags"), " hg"));
    EXPECT_TRUE(contains(mapping_field(worker.allocate(8 * mib), "VmFlags"), " hg"));
}

// No machine that runs the tests has reserved this much.
constexpr std::size_t beyond_any_reserve = std::size_t{1} << 46;

TEST(HugePages, InsistingOnMoreThanAreReservedIsAnError) {
    Worker worker({.huge_pages = HugePages::reserved});
    EXPECT_TRUE(throws([&] { worker.allocate(beyond_any_reserve); },
                       {Errc::out_of_memory, "reserved huge pages of 2 MiB"}));
    EXPECT_EQ(worker.stats().bytes_mapped, 0U);
}

TEST(HugePages, PreferringThemFallsBackWithOneWarning) {
    if (free_huge_pages() != 0) GTEST_SKIP() << "the machine has free huge pages";
    const Process child([] {
        const CapturedLog log;
        Worker worker({.huge_pages = HugePages::reserved_if_free});
        const Buffer first = patterned(worker, 2 * mib, 1), second = patterned(worker, 2 * mib, 2);
        EXPECT_LT(kernel_page_size(second), 2 * mib);
        EXPECT_TRUE(has_pattern(first.bytes(), 2 * mib, 1));
        EXPECT_TRUE(log.has_once({"warning: using ordinary pages"}));
    });
    EXPECT_EQ(exit_status_of(child), 0);
}

TEST(HugePages, AValueThatIsNoChoiceIsRefused) {
    EXPECT_TRUE(throws([] { Worker({.huge_pages = HugePages{3}}); }, {Errc::invalid_argument, "huge_pages"}));
}

class CollapsedPages : public testing::Test {
protected:
    void SetUp() override {
        const auto chosen = [](const std::string& file) {
            std::string choices;
            std::getline(std::ifstream(file), choices);
            return !contains(choices, "[never]");
        };
        if (chosen(shared_memory_policy)) GTEST_SKIP() << "shared memory does not start in small pages here";
        if (!chosen(general_policy)) GTEST_SKIP() << "the machine has turned transparent huge pages off";
        if (madvise(nullptr, 0, MADV_COLLAPSE) != 0) GTEST_SKIP() << "the kernel is older than 6.1";
    }

    /// Runs the worker until `size` bytes of the slab are in huge pages, for at most a minute.
    bool becomes_huge(const Buffer& buffer, std::size_t size) {
        for (int wait = 0; wait < 6000 && bytes_in_huge_pages(buffer) < size; ++wait)
            worker.run(worker.sleep(std::chrono::milliseconds(10)));
        return bytes_in_huge_pages(buffer) == size;
    }

    Worker worker;
};

TEST_F(CollapsedPages, WhatIsWrittenOfALargeBufferBecomesHugeAndNoMoreBecomesResident) {
    const Buffer small = patterned(worker, 8 * mib, 1), large = worker.allocate(32 * mib);
    const Buffer written = large.slice(mib, 6 * mib);
    write_pattern(written.mutable_bytes(), 2);
    EXPECT_TRUE(becomes_huge(large, 4 * mib));
    EXPECT_TRUE(has_pattern(written.bytes(), 6 * mib, 2));
    EXPECT_EQ(resident_bytes(large), 6 * mib);

    fill(large, 3);
    EXPECT_TRUE(becomes_huge(large, 32 * mib));
    EXPECT_TRUE(filled_with(large.bytes(), 3));
    EXPECT_EQ(bytes_in_huge_pages(small), 0U);
}

TEST_F(CollapsedPages, SoDoesOneThatTakesOverASlabOfSmallerBuffers) {
    const Buffer reason_to_grow = worker.allocate(256 * mib);
    const std::byte* const slab = worker.allocate(mib).bytes().data();
    const Buffer large = patterned(worker, 32 * mib, 1);
    ASSERT_EQ(large.bytes().data(), slab);
    EXPECT_TRUE(becomes_huge(large, 32 * mib));
}

TEST_F(CollapsedPages, APeerThatWritesMeanwhileLosesNothing) {
    Listener listener = worker.listen("shm://127.0.0.1:0");
    Connection borrower = worker.run(worker.connect(listener.address()));
    Connection owner = worker.run(listener.accept());
    const Buffer memory = worker.allocate(32 * mib), word = worker.allocate(sizeof(std::size_t));
    fill(memory, 0);
    Lease lease = worker.run(owner.lend(memory, {.path = Path::native}));
    const RemoteRegion remote = worker.run(borrower.open(lease.token()));

    // Each round writes one more word of every small page, so a lost one is never covered up.
    constexpr std::size_t page = 4 * kib, most_rounds = page / sizeof(std::size_t);
    std::size_t rounds = 0;
    for (; rounds < most_rounds && bytes_in_huge_pages(memory) < memory.size(); ++rounds) {
        fill(word, 1);
        for (std::size_t at = rounds * word.size(); at < memory.size(); at += page)
            worker.run(borrower.write(word, remote.slice(at, word.size())));
        worker.run(worker.sleep(std::chrono::microseconds(100)));
    }
    worker.run(lease.revoke());
    EXPECT_TRUE(becomes_huge(memory, memory.size()));
    for (std::size_t at = 0; at < memory.size(); at += page)
        ASSERT_TRUE(filled_with(memory.bytes().subspan(at, rounds * word.size()), 1)) << at;
}

TEST_F(CollapsedPages, ABufferOrItsWorkerMayGoMidway) {
    for (const bool worker_goes : {false, true}) {
        std::optional<Worker> own(Options{.pool_idle_time = std::chrono::milliseconds(1)});
        Buffer memory = patterned(*own, 64 * mib, 1);
        for (int wait = 0; wait < 600'000 && bytes_in_huge_pages(memory) == 0; ++wait)
            own->run(own->sleep(std::chrono::microseconds(100)));
        ASSERT_GT(bytes_in_huge_pages(memory), 0U);
        if (worker_goes) {
            own.reset();
            EXPECT_TRUE(has_pattern(memory.bytes(), 64 * mib, 1));
            continue;
        }
        memory = {};
        for (int wait = 0; wait < 6000 && own->stats().bytes_mapped != 0; ++wait)
            own->run(own->sleep(std::chrono::milliseconds(10)));
        EXPECT_EQ(own->stats().bytes_mapped, 0U);
    }
}

TEST_F(CollapsedPages, PreparingGivesTheWholeHugePagesOfABufferAndKeepsItsBytes) {
    const Buffer memory = worker.allocate(8 * mib), written = memory.slice(3 * mib, kib);
    write_pattern(written.mutable_bytes(), 1);
    worker.run(worker.prepare(memory.slice(mib, 6 * mib)));
    EXPECT_TRUE(has_pattern(written.bytes(), kib, 1));
    EXPECT_EQ(bytes_in_huge_pages(memory), 4 * mib);
}

TEST_F(CollapsedPages, AProcessThatRefusesThemKeepsSmallPages) {
    const Process child([] {
        ASSERT_EQ(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
        Worker own;
        const Buffer memory = own.allocate(32 * mib);
        own.run(own.prepare(memory));
        EXPECT_EQ(bytes_in_huge_pages(memory), 0U);
        EXPECT_EQ(resident_bytes(memory), memory.size());
    });
    EXPECT_EQ(exit_status_of(child), 0);
}

class RealCollapsedPages : public CollapsedPages {
protected:
    void SetUp() override {
        if (!may_configure_kernel())
            GTEST_SKIP() << "it needs the kernel and the device of the VM, and so BELAY_TEST_THROWAWAY";
        CollapsedPages::SetUp();
    }
};

TEST_F(RealCollapsedPages, ASiteThatHasTurnedThemOffKeepsSmallPages) {
    std::string choices;
    std::getline(std::ifstream(general_policy), choices);
    write_file(general_policy, "never");
    const Buffer memory = worker.allocate(4 * mib);
    worker.run(worker.prepare(memory));
    write_file(general_policy, contains(choices, "[always]") ? "always" : "madvise");
    EXPECT_EQ(bytes_in_huge_pages(memory), 0U);
}

TEST_F(RealCollapsedPages, VerbsPinsALargeSlabInHugePages) {
    Listener listener = worker.listen("verbs://192.0.2.1:0");
    Connection borrower = worker.run(worker.connect(listener.address()));
    Connection owner = worker.run(listener.accept());
    const Buffer memory = worker.allocate(12 * mib), target = worker.allocate(kib);
    Lease lease = worker.run(owner.lend(target, {.path = Path::native}));
    worker.run(borrower.write(memory.slice(0, kib), worker.run(borrower.open(lease.token()))));
    EXPECT_EQ(bytes_in_huge_pages(memory), memory.size());
}

class RealHugePages : public testing::Test {
protected:
    static constexpr std::size_t reserve = 8;

    void SetUp() override {
        if (!may_configure_kernel())
            GTEST_SKIP() << "it reserves huge pages, and so needs BELAY_TEST_THROWAWAY";
        write_file(huge_page_counters + "nr_hugepages", std::to_string(reserve));
        write_file(shared_memory_policy, "advise");
        ASSERT_EQ(free_huge_pages(), reserve);
    }
    void TearDown() override {
        if (!may_configure_kernel()) return;
        write_file(huge_page_counters + "nr_hugepages", "0");
        write_file(shared_memory_policy, "never");
    }
};

TEST_F(RealHugePages, TheKernelFollowsTheAdvice) {
    Worker worker;
    const Buffer small = patterned(worker, kib, 1), large = worker.allocate(4 * mib);
    fill(large, 1);
    EXPECT_EQ(bytes_in_huge_pages(small), 0U);
    EXPECT_EQ(bytes_in_huge_pages(large), 4 * mib);
}

TEST_F(RealHugePages, ThePoolTakesThemUntilTheyRunOut) {
    Worker strict({.huge_pages = HugePages::reserved}), lenient({.huge_pages = HugePages::reserved_if_free});
    const Buffer first = lenient.allocate(2 * mib), rest = strict.allocate((reserve - 1) * 2 * mib);
    EXPECT_EQ(kernel_page_size(first), 2 * mib);
    EXPECT_EQ(kernel_page_size(rest), 2 * mib);
    EXPECT_EQ(free_huge_pages(), 0U);
    EXPECT_TRUE(throws([&] { strict.allocate(1); }, Errc::out_of_memory));
    EXPECT_LT(kernel_page_size(lenient.allocate(1)), 2 * mib);
}

TEST_F(RealHugePages, APeerWritesIntoThemAndDoesNotKeepThemFromTheSystem) {
    Worker worker({.pool_idle_time = std::chrono::milliseconds(1), .huge_pages = HugePages::reserved});
    Listener listener = worker.listen("shm://127.0.0.1:0");
    Connection borrower = worker.run(worker.connect(listener.address()));
    Connection owner = worker.run(listener.accept());
    {
        const Buffer memory = worker.allocate(4 * mib), source = adopted(4 * mib);
        write_pattern(source.mutable_bytes(), 1);
        Lease lease = worker.run(owner.lend(memory, {.path = Path::native}));
        worker.run(borrower.write(source, worker.run(borrower.open(lease.token()))));
        worker.run(lease.revoke());
        EXPECT_TRUE(has_pattern(memory.bytes(), 4 * mib, 1));
        EXPECT_LT(free_huge_pages(), reserve);
    }
    // The borrower still has the slab mapped.
    for (int wait = 0; wait < 2000 && free_huge_pages() != reserve; ++wait)
        worker.run(worker.sleep(std::chrono::milliseconds(5)));
    EXPECT_EQ(free_huge_pages(), reserve);
}

TEST_F(RealHugePages, AChildReadsThemAndItsWritesStayItsOwn) {
    Worker worker({.huge_pages = HugePages::reserved});
    const Buffer memory = patterned(worker, 64 * kib, 1);
    const Process child([&] {
        EXPECT_TRUE(has_pattern(memory.bytes(), 64 * kib, 1));
        fill(memory, 7);
        EXPECT_TRUE(filled_with(memory.bytes(), 7));
    });
    EXPECT_EQ(exit_status_of(child), 0);
    EXPECT_TRUE(has_pattern(memory.bytes(), 64 * kib, 1));
}

}  // namespace
}  // namespace belay::test
