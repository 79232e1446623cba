// A mapped file that is truncated while Belay has it. Touching the part that is gone would raise SIGBUS.

#include "support/fixture.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace belay::test {
namespace {

class ShrinkingFile : public Conformance {
protected:
    void TearDown() override {
        file = {};
        Conformance::TearDown();
        if (descriptor_ >= 0) ::close(descriptor_);
    }

    void map_file(std::size_t size) {
        descriptor_ = ::memfd_create("shrinking", MFD_CLOEXEC);
        resize(size);
        void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
        if (address == MAP_FAILED) give_up("cannot map a file");
        const std::shared_ptr<void> mapping(address, [size](void* start) { ::munmap(start, size); });
        file = Buffer::adopt({static_cast<std::byte*>(address), size}, mapping);
    }
    void resize(std::size_t size) const {
        if (::ftruncate(descriptor_, static_cast<off_t>(size)) != 0) give_up("cannot resize a file");
    }

    static constexpr std::size_t half = 64 * kib;
    Buffer file;

private:
    int descriptor_ = -1;
};
BELAY_ON_EVERY_VARIANT(ShrinkingFile);

TEST_P(ShrinkingFile, WorkOnWhatIsGoneFailsAndTheRestStillWorks) {
    connect();
    const Loan loan = share(server_worker->allocate(2 * half));
    map_file(2 * half);
    get(client.write(file, loan.region));
    resize(half);

    const Expected shrunk(Errc::out_of_bounds, "mapped file that has shrunk");
    for (const Buffer& gone : {file, file.slice(half, 8)}) {
        EXPECT_TRUE(fails(client.send(gone), shrunk));
        EXPECT_TRUE(fails(client.write(gone, loan.region), shrunk));
        EXPECT_TRUE(fails(client.read(gone, loan.region), shrunk));
    }
    get(client.write(file.slice(0, half), loan.region));
    EXPECT_TRUE(still_connected());
}

TEST_P(ShrinkingFile, APeerThatReachesWhatIsGoneEndsTheLeaseAlone) {
    connect();
    map_file(2 * half);
    const Buffer local = client_worker->allocate(8);
    std::array loans{share(file, checked_lease), share(file, checked_lease), share(file, checked_lease)};
    resize(half);

    get(client.read(local, loans[0].region));
    EXPECT_TRUE(fails(client.read(local, loans[0].region.slice(half, 8)), Errc::revoked));
    EXPECT_TRUE(fails(client.write(local, loans[1].region.slice(half, 8)), Errc::revoked));
    EXPECT_TRUE(fails(client.fetch_add(loans[2].region.slice(half, 8), 1), Errc::revoked));
    for (Loan& loan : loans) EXPECT_EQ(get(loan.lease.ended()), LeaseEnd::revoked);
    EXPECT_TRUE(still_connected());
    EXPECT_TRUE(fails(client.read(local, loans[0].region), {Errc::revoked, "mapped file that has shrunk"}));
}

TEST_P(ShrinkingFile, AMessageThatIsHalfSentNeverArrives) {
    BELAY_SKIP_IF_SIMULATED("files: its device copies without looking");
    connect();
    const std::size_t size = variant.large();
    map_file(size);
    Operation<Message> receive = server.receive();
    Operation<void> send = client.send(file);
    until([&] { return server_worker->stats().bytes_allocated >= size; });
    if (send.ready()) GTEST_SKIP() << "the transport took the whole message in one turn";
    resize(0);
    EXPECT_FALSE(finish(std::move(send)));
    EXPECT_TRUE(fails(std::move(receive), Errc::peer_lost));
}

TEST_P(ShrinkingFile, NoLaterMessageArrivesWithoutOneThatWasQueued) {
    use_small_window();
    connect();
    Backlog backlog = fill_window();
    map_file(half);
    client.send(file).detach();
    client.send("later").detach();
    resize(0);
    Operation<void> close = client.close();
    EXPECT_TRUE(fails(std::move(close), Errc::out_of_bounds));
    for (Result<Message> next; (next = finish(server.receive()));) ASSERT_EQ(next->size(), 4 * kib);
}

TEST_P(ShrinkingFile, CancellingAWriteThatIsHalfSentDoesNotTouchIt) {
    BELAY_SKIP_IF_SIMULATED("files: its device copies without looking");
    connect();
    const Buffer target = server_worker->allocate(variant.large());
    fill(target, 1);
    const Loan loan = share(target, checked_lease);
    map_file(variant.large());
    fill(file, 1);
    stall(server_worker);
    Operation<void> write = client.write(file, loan.region);
    let_run();
    resize(0);
    write.cancel();
    get(client_worker->settled(file));
    resume();
    let_run();
    EXPECT_TRUE(filled_with(target.bytes(), 1));
}

}  // namespace
}  // namespace belay::test
