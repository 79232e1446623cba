// A daemon has closed its standard descriptors, and some of its code still prints.

#include "faults/peer.hpp"

#include <unistd.h>

namespace belay::test {
namespace {

using ClosedStandardDescriptors = Faults;
BELAY_ON_EVERY_VARIANT(ClosedStandardDescriptors);

TEST_P(ClosedStandardDescriptors, PrintingReachesNothingOfTheLibrarys) {
    const Process child([this] {
        for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::close(fd);
        connect();
        const Buffer memory = server_worker->allocate(4 * kib);
        const Loan loan = share(memory);
        for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
            EXPECT_EQ(::write(fd, "printed\n", 8), -1);
            EXPECT_EQ(errno, EBADF);
        }
        EXPECT_TRUE(filled_with(memory.bytes(), 0));
        EXPECT_TRUE(still_connected());
    });
    EXPECT_EQ(exit_status(child), 0);
}

}  // namespace
}  // namespace belay::test
