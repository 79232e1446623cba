// Scenarios that are too long for a transcript, or that only a native path can pass.
#include "peer.hpp"

#include <atomic>
#include <thread>

namespace peer {

namespace {

// ---- Enough to go round every ring, fill every window, and split every list of ranges

constexpr std::size_t large = (std::size_t{5} << 20) + 3;
constexpr std::uint32_t many = 1200;
constexpr std::size_t page_count = 300, page_size = 1000;

bool same(const Buffer& one, const Buffer& other) { return one.text() == other.text(); }

Task<> await_all(std::vector<Operation<void>>& operations) {
    for (Operation<void>& operation : operations) co_await operation;
    operations.clear();
}

Task<> bulk_client(End& end) {
    Connection& connection = end.connection;
    const Buffer source = end.pattern(large);
    std::vector<Operation<void>> operations;
    for (std::uint32_t index = 0; index < many; ++index) {
        operations.push_back(connection.send(source.slice(index, index), Tag{index}));
    }
    operations.push_back(connection.send(source));
    co_await await_all(operations);
    const Message echoed = co_await connection.receive();
    CHECK(echoed.text() == source.text());

    const RemoteRegion region = co_await end.open_next();
    const Buffer fetched = end.worker.allocate(large);
    co_await connection.write(source, region);
    co_await connection.read(fetched, region);
    CHECK(same(fetched, source));
    for (std::uint32_t index = 0; index < many; ++index) {
        operations.push_back(
            connection.write(source.slice(index, 1), region.slice(index, 1), {.notify = index}));
    }
    co_await await_all(operations);

    const RemoteRegion scattered = co_await end.open_next();
    std::vector<Segment> halves;
    for (std::size_t page = 0; page < page_count; ++page) {
        halves.push_back({page * page_size, page * page_size, page_size / 2});
    }
    co_await connection.write_segments(source, scattered, halves, {.notify = 1});
    co_await end.expect("checked");
}

Task<> bulk_server(End& end) {
    Connection& connection = end.connection;
    const Buffer source = end.pattern(large);
    for (std::uint32_t index = 0; index < many; ++index) {
        const Message message = co_await connection.receive();
        CHECK(message.tag() == index && message.text() == source.slice(index, index).text());
    }
    Message whole = co_await connection.receive();
    co_await connection.send(std::move(whole).buffer());

    // Memory of the program's own, which shm lends in another way than the pool's, where the system lets it.
    const auto storage = std::make_shared<std::vector<std::byte>>(large);
    const Buffer memory = Buffer::adopt(*storage, storage);
    const bool may_fall_back = connection.info().transport == "shm" && end.path == Path::native;
    End own{end.worker, connection, may_fall_back ? Path::automatic : end.path};
    Lease lease = co_await connection.lend(memory, own.terms());
    co_await own.send_token(lease);
    std::vector<bool> notified(many);
    for (std::uint32_t count = 0; count < many; ++count) {
        const std::uint32_t index = co_await lease.notification();
        notified.at(index) = true;
    }
    CHECK(std::ranges::count(notified, true) == many && same(memory, source));

    const Buffer pool = end.worker.allocate(2 * page_count * page_size);
    std::vector<Range> runs;
    for (std::size_t page = page_count; page-- > 0;) runs.push_back({2 * page * page_size, page_size});
    Lease scattered = co_await connection.lend_pages(pool, runs, end.terms());
    co_await end.send_token(scattered);
    co_await scattered.notification();
    const Buffer expected = end.worker.allocate(pool.size());
    for (std::size_t page = 0; page < page_count; ++page) {
        std::ranges::copy(source.bytes().subspan(page * page_size, page_size / 2),
                          expected.mutable_bytes().begin() + runs[page].offset);
    }
    CHECK(same(pool, expected));
    co_await connection.send("checked");
}

// ---- A write that lands while the owner's worker is not polled
//
// A borrower that cannot use a key falls back to the checked path, and every other scenario would still pass.

Task<> unattended_client(End& end) {
    const RemoteRegion region = co_await end.open_next();
    co_await end.connection.send("opened");
    co_await end.expect("not polling");
    co_await end.connection.write(end.worker.copy("x"), region);
    co_await end.expect("landed");
}

Task<> unattended_server(End& end) {
    const Buffer memory = end.worker.allocate(1);
    const std::atomic_ref byte(memory.as<char>()[0]);
    const Lease lease = co_await end.connection.lend(memory, end.terms());
    co_await end.send_token(lease);
    co_await end.expect("opened");
    co_await end.worker.sleep(1ms);  // the connection is then idle, so that the next message goes at once
    co_await end.connection.send("not polling");
    for (int waits = 0; waits < 30'000 && byte == 0; ++waits) std::this_thread::sleep_for(1ms);
    CHECK(byte == 'x');
    co_await end.connection.send("landed");
}

}  // namespace

const Scenario bulk{"bulk", bulk_client, bulk_server};
const Scenario unattended{"unattended", unattended_client, unattended_server};

}  // namespace peer
