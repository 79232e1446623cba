#include "simulation/program.hpp"

#include "simulation/effort.hpp"

#include <gtest/gtest.h>

#include <iostream>

namespace belay::test {
namespace {

TEST(RandomPrograms, KeepToTheModel) {
    ProgramReport total;
    for (const std::uint64_t seed : seeds("BELAY_TEST_PROGRAMS", 60)) {
        SCOPED_TRACE(testing::Message() << "BELAY_TEST_SEED=" << seed << " BELAY_TEST_PROGRAMS=1");
        ProgramReport report;
        ASSERT_NO_THROW(report = run_random_program(seed));
        total.operations += report.operations;
        for (const auto& [outcome, count] : report.outcomes) total.outcomes[outcome] += count;
    }
    for (const auto& [outcome, count] : total.outcomes) std::cout << count << '\t' << outcome << '\n';
    std::cout << total.operations << "\toperations\n";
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
    for (const std::uint64_t seed : {1, 6}) {
        const ProgramReport first = run_random_program(seed);
        const ProgramReport again = run_random_program(seed);
        EXPECT_EQ(first.fingerprint, again.fingerprint);
        EXPECT_EQ(first.outcomes, again.outcomes);
        EXPECT_NE(first.fingerprint, run_random_program(seed + 1000).fingerprint);
    }
}

}  // namespace
}  // namespace belay::test
