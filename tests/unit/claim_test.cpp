#include "memory/claim.hpp"

#include "base/mapping.hpp"

#include <belay/worker.hpp>

#include <gtest/gtest.h>
#include <sys/mman.h>

namespace belay::detail {
namespace {

// The list is unreadable meanwhile, so any work in proportion to its length would crash.
TEST(Claim, C8AbandoningAndReleasingNeverLookAtTheParts) {
    constexpr std::size_t count = 100'000;
    const Mapping list = Mapping::anonymous(count * sizeof(Range));
    const std::span parts(reinterpret_cast<Range*>(list.bytes().data()), count);
    for (std::size_t index = 0; index < count; ++index) parts[index] = {2 * index, 1};
    const auto protect = [&](int access) {
        ASSERT_EQ(mprotect(parts.data(), parts.size_bytes(), access), 0);
    };
    Worker worker;
    const Buffer memory = worker.allocate(2 * count);

    for (const std::size_t searches : {1, 100}) {
        Claim claim;
        claim.hold(memory, true, parts);
        protect(PROT_NONE);
        claim.abandon();
        protect(PROT_READ);
        for (std::size_t offset = 0; offset < searches; ++offset)
            ASSERT_EQ(memory.slice(offset, 1).busy(), offset % 2 == 0);
        protect(PROT_NONE);
        static_cast<void>(claim.release());
        EXPECT_FALSE(memory.busy());
        protect(PROT_READ);
    }
}

TEST(Claim, SearchesStopScanningOneThatTheyMeetOften) {
    const Mapping list = Mapping::anonymous(5000 * sizeof(Range));
    const std::span parts(reinterpret_cast<Range*>(list.bytes().data()), 5000);
    for (std::size_t index = 0; index < parts.size(); ++index) parts[index] = {2 * index, 1};
    Worker worker;
    const Buffer memory = worker.allocate(2 * parts.size());
    Claim claim;
    claim.hold(memory, true, parts);
    claim.abandon();
    for (std::size_t offset = 0; offset < memory.size(); ++offset) {
        if (offset == 100) {
            ASSERT_EQ(mprotect(parts.data(), parts.size_bytes(), PROT_NONE), 0);
        }
        ASSERT_EQ(memory.slice(offset, 1).busy(), offset % 2 == 0);
    }
}

}  // namespace
}  // namespace belay::detail
