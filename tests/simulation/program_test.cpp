#include "simulation/program.hpp"

#include "simulation/effort.hpp"

#include <gtest/gtest.h>

#include <iostream>

namespace belay::test {
namespace {

void run_programs(Rails rails) {
    ProgramReport total;
    for (const std::uint64_t seed : seeds("BELAY_TEST_PROGRAMS", 60)) {
        SCOPED_TRACE(testing::Message() << "BELAY_TEST_SEED=" << seed << " BELAY_TEST_PROGRAMS=1");
        ProgramReport report;
        ASSERT_NO_THROW(report = run_random_program(seed, rails));
        total.operations += report.operations;
        for (const auto& [outcome, count] : report.outcomes) total.outcomes[outcome] += count;
    }
    for (const auto& [outcome, count] : total.outcomes) std::cout << count << '\t' << outcome << '\n';
    std::cout << total.operations << "\toperations\n";
}

TEST(RandomPrograms, KeepToTheModel) { run_programs(Rails::one); }

TEST(RandomPrograms, KeepToTheModelOverRailsThatFail) { run_programs(Rails::several); }

TEST(RandomPrograms, GiveRailsUpWithWorkInFlight) {
    std::map<std::string, std::uint64_t> outcomes;
    for (std::uint64_t seed = 1; seed <= 5; ++seed) {
        for (const auto& [outcome, count] : run_random_program(seed, Rails::several).outcomes)
            outcomes[outcome] += count;
    }
    for (const char* outcome :
         {"rails given up", "bytes repeated", "fault: rail dark", "fault: rail down", "fault: rail dead"})
        EXPECT_GT(outcomes[outcome], 0U) << outcome;
}

// A model that only ever saw failures would find nothing.
TEST(RandomPrograms, ReachEveryOutcome) {
    std::map<std::string, std::uint64_t> outcomes;
    for (std::uint64_t seed = 1; seed <= 10; ++seed) outcomes.merge(run_random_program(seed).outcomes);
    for (const std::string call :
         {"send", "write", "read", "fetch_add", "hand_back", "receive", "receive_region", "receive_buffer",
          "notification", "open", "request_region"}) {
        for (const char* fate : {" succeeded", " may have happened", " did nothing"})
            EXPECT_TRUE(outcomes.contains(call + fate)) << call << fate;
    }
    for (const std::string fault : {"stall", "partition", "long outage", "kill", "destroy"})
        EXPECT_TRUE(outcomes.contains("fault: " + fault)) << fault;
}

TEST(RandomPrograms, ASeedReplaysItsRunExactly) {
    for (const std::uint64_t seed : {1, 2, 6}) {
        const Rails rails = seed == 2 ? Rails::several : Rails::one;
        const ProgramReport first = run_random_program(seed, rails);
        const ProgramReport again = run_random_program(seed, rails);
        EXPECT_EQ(first.fingerprint, again.fingerprint);
        EXPECT_EQ(first.outcomes, again.outcomes);
        EXPECT_NE(first.fingerprint, run_random_program(seed + 1000, rails).fingerprint);
    }
}

}  // namespace
}  // namespace belay::test
