// A fork while another thread is inside the library, and may hold any of its locks.

#include "support/fixture.hpp"

#include <atomic>
#include <thread>

namespace belay::test {
namespace {

// Lending for atomics and awaiting settled() each take a lock that the whole process shares.
void lend_while(const std::string& address, const std::function<bool()>& again) {
    Worker worker;
    Listener listener = worker.listen(address);
    Connection connection = worker.run(worker.connect(listener.address()));
    const Buffer memory = worker.allocate(kib);
    do {
        Lease lease = worker.run(connection.lend(memory, {.access = Access::all}));
        worker.run(lease.revoke());
        worker.run(worker.settled(memory));
    } while (again());
}

using ForkBesideThreads = OverTcp;

TEST_F(ForkBesideThreads, TheChildCanUseANewWorker) {
    std::atomic<bool> started = false;
    const std::jthread lender([&](const std::stop_token& stop) {
        lend_while(address(), [&] {
            started = true;
            return !stop.stop_requested();
        });
    });
    start();
    until([&] { return started.load(); });
    for (int forks = 0; forks < 50; ++forks) {
        const Process child([&] { lend_while(address(), [] { return false; }); });
        ASSERT_EQ(exit_status(child), 0);
    }
}

}  // namespace
}  // namespace belay::test
