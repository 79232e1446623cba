// What it takes to fill a fast link. These count what the device is given, and time nothing.
#include "profiles/verbs/rig.hpp"

#include <infiniband/verbs.h>

#include <algorithm>

namespace belay::test {
namespace {

class Bandwidth : public OnMlx5 {
protected:
    /// How much of a long write is posted while none of it is known to have finished.
    std::size_t bytes_in_flight() {
        connect();
        const Buffer source = adopted(12 * mib);
        get(client_worker->prepare(source));
        const Loan loan = share(adopted(12 * mib));
        device_log().withholds_completions = true;
        Operation<void> write = client.write(source, loan.region);
        for (int turn = 0; turn < 10; ++turn) client_worker->poll();
        device_log().withholds_completions = false;
        const std::size_t posted = std::ranges::max(written_by_each_queue_pair());
        get(std::move(write));
        return posted;
    }
    static std::vector<std::size_t> written_by_each_queue_pair() {
        std::vector<std::size_t> sizes;
        for (const DeviceLog log = logged(); const auto& [queue_pair, size] : log.bytes_written) {
            if (size > 0) sizes.push_back(size);
        }
        return sizes;
    }
};

TEST_F(Bandwidth, TheWindowFollowsTheLinksSpeed) {
    EXPECT_EQ(bytes_in_flight(), 10 * mib);  // That is 200 µs at 400 Gb/s, in whole pieces.
}

TEST_F(Bandwidth, TheWindowCanBeSet) {
    client_options.verbs.bytes_in_flight = 256 * kib;
    EXPECT_EQ(bytes_in_flight(), 256 * kib);
}

TEST_F(Bandwidth, AWriteIsSpreadOverTheQueuePairsThatBothEndsHave) {
    client_options.verbs.queue_pairs = 8;
    server_options.verbs.queue_pairs = 4;
    connect();
    EXPECT_TRUE(contains(client.info().reason, "4 queue pairs"));
    const Buffer memory = adopted(4 * mib), copy = adopted(4 * mib);
    Loan loan = share(memory);
    get(client.write(patterned(*client_worker, 4 * mib, 1), loan.region, {.notify = 7}));
    EXPECT_EQ(get(loan.lease.notification()), 7U);
    EXPECT_TRUE(has_pattern(memory.bytes(), 4 * mib, 1));
    EXPECT_EQ(written_by_each_queue_pair(), std::vector<std::size_t>(4, mib));

    get(client.read(copy, loan.region));
    EXPECT_TRUE(has_pattern(copy.bytes(), 4 * mib, 1));
    get(loan.lease.revoke());
    EXPECT_EQ(logged().invalidations, 4U);
}

TEST_F(Bandwidth, OrderingIsRelaxedForEverythingButLeasesThatThePeerWrites) {
    set_verbs(&VerbsOptions::relaxed_ordering, true);
    connect();
    const Buffer written = adopted(5 * kib), read = adopted(6 * kib), local = adopted(7 * kib);
    const Loan for_writing = share(written), for_reading = share(read, {.access = Access::read});
    get(client.read(local.slice(0, kib), for_reading.region));
    get(client.write(local.slice(0, kib), for_writing.region));
    const auto is_relaxed = [log = logged()](const Buffer& memory) {
        const auto found =
            std::ranges::find(log.registrations, memory.size(), &DeviceLog::Registration::size);
        return found != log.registrations.end() && (found->access & IBV_ACCESS_RELAXED_ORDERING) != 0;
    };
    EXPECT_TRUE(is_relaxed(local));
    EXPECT_TRUE(is_relaxed(read));
    EXPECT_FALSE(is_relaxed(written));
}

TEST_F(Bandwidth, ALargeMessageIsReadFromWhereItLies) {
    connect();
    const std::size_t sent = logged().bytes_sent;
    Operation<void> send = client.send(patterned(*client_worker, 2 * mib, 1), Tag{5});
    Operation<void> next = client.send("next");
    const Message message = get(server.receive());
    EXPECT_TRUE(has_pattern(message.bytes(), 2 * mib, 1));
    EXPECT_EQ(message.tag(), 5U);
    EXPECT_EQ(receive_text(server), "next");
    get(std::move(send));
    EXPECT_EQ(logged().bytes_read, 2 * mib);
    EXPECT_LT(logged().bytes_sent - sent, 4 * kib);
    EXPECT_EQ(server.counters().reads, 0U);
    EXPECT_EQ(client.counters().bytes_sent, (2 * mib) + 4);
}

TEST_F(Bandwidth, ALargeMessageArrivesThoughEitherEndCannotPinIt) {
    connect();
    for (const int failing : {1, 2}) {
        device_log().before_pinning = [left = std::make_shared<int>(failing)](std::size_t size) {
            return size >= 2 * mib && --*left == 0 ? ENOMEM : 0;
        };
        const std::size_t size = static_cast<std::size_t>(failing) * 3 * mib;
        client.send(patterned(*client_worker, size, 1)).detach();
        EXPECT_TRUE(brings(server.receive(), size, 1));
        get(client.flush());
        EXPECT_EQ(logged().bytes_read, 0U);
    }
}

}  // namespace
}  // namespace belay::test
