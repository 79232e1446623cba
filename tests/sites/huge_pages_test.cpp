#include "sites/site.hpp"
#include "support/captured_log.hpp"

#include <sstream>

namespace belay::test {
namespace {

const std::string huge_page_counters = "/sys/kernel/mm/hugepages/hugepages-2048kB/";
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
    EXPECT_EQ(std::stoul(mapping_field(small, "ShmemPmdMapped")), 0U);
    EXPECT_EQ(std::stoul(mapping_field(large, "ShmemPmdMapped")) * kib, 4 * mib);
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
