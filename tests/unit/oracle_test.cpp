#include "transport/sim/oracle.hpp"

#include "base/bytes.hpp"

#include <gtest/gtest.h>

#include <array>

namespace belay::detail::sim {
namespace {

class OracleTest : public testing::Test {
protected:
    bool permits(Oracle::Ticket ticket, std::size_t offset, std::size_t size, bool writes) {
        const int before = objections;
        const bool permitted =
            oracle.permits(ticket, std::span(memory).subspan(offset, size), writes, "touched");
        EXPECT_EQ(objections - before, permitted ? 0 : 1);
        return permitted;
    }

    static constexpr std::array<Range, 2> pages{{{32, 16}, {8, 8}}};
    std::array<std::byte, 64> memory{};
    VirtualAddress base = MemoryRange(Bytes(memory)).start;
    int objections = 0;
    Oracle oracle{[this](const std::string&) { ++objections; }};
    int first = 0, second = 0;  // stand for holders
};

TEST_F(OracleTest, PermitsJustWhatIsHeld) {
    announce_hold(&first, base, pages, false);
    const Oracle::Ticket ticket = oracle.any_hold();
    EXPECT_TRUE(permits(ticket, 8, 8, false));
    EXPECT_TRUE(permits(ticket, 40, 8, false));
    EXPECT_FALSE(permits(ticket, 40, 9, false));
    EXPECT_FALSE(permits(ticket, 7, 2, false));
    EXPECT_FALSE(permits(ticket, 16, 1, false));
    EXPECT_FALSE(permits(ticket, 8, 8, true));
}

TEST_F(OracleTest, ObjectsToMemoryThatWasReleasedEvenOnceItIsHeldAgain) {
    announce_hold(&first, base, pages, true);
    const Oracle::Ticket ticket = oracle.any_hold();
    announce_release(&first);
    EXPECT_FALSE(permits(ticket, 8, 8, true));
    announce_hold(&second, base, pages, true);
    EXPECT_FALSE(permits(ticket, 8, 8, true));
    EXPECT_TRUE(permits(oracle.any_hold(), 8, 8, true));
}

TEST_F(OracleTest, AnotherLeaseDoesNotVouchForOneThatIsFenced) {
    announce_hold(&first, base, pages, true);
    announce_hold(&second, base, pages, true);
    const Oracle::Ticket key = oracle.newest_hold();
    EXPECT_TRUE(permits(key, 8, 8, true));
    announce_release(&second);
    EXPECT_FALSE(permits(key, 8, 8, true));
}

}  // namespace
}  // namespace belay::detail::sim
