// Memory that a device cannot pin serves wherever other memory does.

#include "support/mapped_file.hpp"

#include "support/fixture.hpp"

namespace belay::test {
namespace {

class MappedFile : public Conformance {
protected:
    static constexpr std::size_t size = 256 * kib;
};
BELAY_ON_EVERY_VARIANT(MappedFile);

TEST_P(MappedFile, ItCanBeLent) {
    connect();
    const Buffer file = mapped_file(size), copy = client_worker->allocate(size);
    get(server_worker->prepare(file));
    const Loan loan = share(file);
    get(client.write(patterned(*client_worker, size, 1), loan.region));
    EXPECT_TRUE(has_pattern(file.bytes(), size, 1));
    get(client.read(copy, loan.region));
    EXPECT_TRUE(has_pattern(copy.bytes(), size, 1));
}

TEST_P(MappedFile, ItCanBeLentForReading) {
    connect();
    const Buffer file = mapped_file(size), copy = client_worker->allocate(size);
    write_pattern(file.mutable_bytes(), 1);
    const Loan loan = share(file, {.access = Access::read});
    get(client.read(copy, loan.region));
    EXPECT_TRUE(has_pattern(copy.bytes(), size, 1));
}

TEST_P(MappedFile, ItCanBeTheLocalSideOfANativeLease) {
    connect();
    const Buffer file = mapped_file(size), memory = patterned(*server_worker, size, 1);
    Loan loan = share(memory);
    get(client.read(file, loan.region));
    EXPECT_TRUE(has_pattern(file.bytes(), size, 1));

    write_pattern(file.mutable_bytes(), 2);
    get(client.write(file, loan.region, {.notify = 7}));
    EXPECT_EQ(get(loan.lease.notification()), 7U);
    EXPECT_TRUE(has_pattern(memory.bytes(), size, 2));
}

TEST_P(MappedFile, ItCanBeSent) {
    connect();
    const Buffer file = mapped_file(size);
    write_pattern(file.mutable_bytes(), 1);
    Operation<void> sending = client.send(file);
    EXPECT_TRUE(has_pattern(get(server.receive()).buffer().bytes(), size, 1));
    get(std::move(sending));
}

}  // namespace
}  // namespace belay::test
