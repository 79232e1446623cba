// Scenarios in which the two ends take turns, so that each end sends the same frames in every run.
#include <belay/rpc.hpp>
#include <belay/stream.hpp>

#include "peer.hpp"

namespace peer {

namespace {

Task<> do_nothing(End& /*end*/) { co_return; }

// ---- Messages

Task<> messages_client(End& end) {
    co_await end.connection.send("hello", Tag{0x0102030405060708});
    co_await end.expect("");
    const std::vector<Buffer> parts{end.worker.copy("gathered "), end.worker.copy("parts")};
    co_await end.connection.send(parts, Tag{9});
    const Message longer = co_await end.connection.receive();
    CHECK(longer.tag() == 10 && std::ranges::equal(longer.bytes(), end.pattern(5000, 1000).bytes()));
}

Task<> messages_server(End& end) {
    const Message first = co_await end.connection.receive();
    CHECK(first.tag() == 0x0102030405060708 && first.text() == "hello");
    co_await end.connection.send("");
    const Message second = co_await end.connection.receive(TagFilter{9});
    CHECK(second.text() == "gathered parts");
    co_await end.connection.send(end.pattern(5000, 1000), Tag{10});
}

// ---- Leases by token

constexpr std::string_view alphabet = "abcdefghijklmnopqrstuvwxyz";

Task<> leases_client(End& end) {
    Connection& connection = end.connection;
    const Token token = co_await end.receive_token();
    connection.open(token).cancel();  // which releases the lease as unopened, so that it goes on
    co_await connection.send("cancelled");
    co_await end.expect("go on");

    const RemoteRegion region = co_await connection.open(token);
    CHECK(region.size() == 26 && region.access() == Access::read_write);
    const Buffer fetched = end.worker.allocate(5);
    co_await connection.read(fetched, region.slice(2, 5));
    CHECK(fetched.text() == "cdefg");
    const std::vector<Segment> segments{{0, 20, 3}, {3, 10, 2}};
    co_await connection.read_segments(fetched, region, segments);
    CHECK(fetched.text() == "uvwkl");
    co_await connection.write_segments(end.worker.copy("UVWKL"), region, segments);
    co_await connection.write(end.worker.copy("BCD"), region.slice(1, 3), {.notify = 0x01020304});
    co_await end.expect("revoked");
    co_await expect_failure(connection.write(fetched, region), Errc::revoked);
    co_await expect_failure(connection.open(token), Errc::revoked);
    co_await connection.send("finished");
}

Task<> leases_server(End& end) {
    const Buffer memory = end.worker.copy(alphabet);
    Lease lease = co_await end.connection.lend(memory, end.terms());
    co_await end.send_token(lease);
    co_await end.expect("cancelled");
    co_await end.connection.send("go on");
    const std::uint32_t value = co_await lease.notification();
    CHECK(value == 0x01020304 && memory.text() == "aBCDefghijKLmnopqrstUVWxyz");
    co_await lease.revoke();
    co_await end.connection.send("revoked");
    co_await end.expect("finished");
}

// ---- A scattered lease

Task<> pages_client(End& end) {
    Connection& connection = end.connection;
    const Buffer fetched = end.worker.allocate(5);
    RemoteRegion scattered = co_await end.open_next();
    CHECK(scattered.size() == 7);
    co_await connection.read(fetched, scattered.slice(1, 5));
    CHECK(fetched.text() == "rscde");
    co_await connection.write(end.worker.copy("QRSCDEF"), scattered);
    scattered = {};
    co_await end.expect("released");
}

Task<> pages_server(End& end) {
    const Buffer pool = end.worker.copy(alphabet);
    const std::vector<Range> runs{{16, 3}, {2, 4}};
    Lease scattered = co_await end.connection.lend_pages(pool, runs, end.terms());
    co_await end.send_token(scattered);
    const LeaseEnd how = co_await scattered.ended();
    CHECK(how == LeaseEnd::released && pool.text() == "abCDEFghijklmnopQRStuvwxyz");
    co_await end.connection.send("released");
}

// ---- Atomics

Task<> atomics_client(End& end) {
    RemoteRegion word = (co_await end.open_next()).slice(8, 8);
    const std::uint64_t first = co_await end.connection.fetch_add(word, 2);
    const std::uint64_t second = co_await end.connection.compare_exchange(word, 42, 7);
    const std::uint64_t third = co_await end.connection.compare_exchange(word, 42, 9);
    CHECK(first == 40 && second == 42 && third == 7);
    word = {};
    co_await end.expect("released");
}

Task<> atomics_server(End& end) {
    const Buffer memory = end.worker.allocate(16);
    memory.store<std::uint64_t>(40, 8);
    Lease lease = co_await end.connection.lend(memory, end.terms(Access::all));
    co_await end.send_token(lease);
    co_await lease.ended();
    CHECK(memory.load<std::uint64_t>(0) == 0 && memory.load<std::uint64_t>(8) == 7);
    co_await end.connection.send("released");
}

// ---- Leases that the library keeps

Task<> offers_client(End& end) {
    Connection& connection = end.connection;
    const RemoteRegion offered = co_await connection.receive_region();
    CHECK(offered.size() == 7 && offered.access() == Access::read);
    const Buffer fetched = end.worker.allocate(7);
    co_await connection.read(fetched, offered);
    CHECK(fetched.text() == "offered");
    co_await connection.hand_back(offered);

    const RemoteRegion requested = co_await connection.request_region(5000, {Access::write, 1h, end.path});
    CHECK(requested.size() == 5000 && requested.access() == Access::write);
    co_await connection.write(end.pattern(5000, 1000), requested, {.notify = 6});
    co_await connection.hand_back(requested);
    co_await expect_failure(connection.request_region(std::size_t{1} << 40), Errc::out_of_memory);
}

Task<> offers_server(End& end) {
    co_await end.connection.offer(end.worker.copy("offered"), end.terms(Access::read));
    const Buffer first = co_await end.connection.receive_buffer();
    const std::uint32_t value = co_await end.connection.notification();
    const Buffer second = co_await end.connection.receive_buffer();
    CHECK(first.text() == "offered" && value == 6);
    CHECK(std::ranges::equal(second.bytes(), end.pattern(5000, 1000).bytes()));
}

// ---- Flow control, with credit for one item in each lane to start with

Task<> credit_client(End& end) {
    Connection& connection = end.connection;
    RemoteRegion region = co_await connection.receive_region();
    co_await connection.write(end.worker.copy("x"), region, {.notify = 1});
    co_await end.expect("notified");
    region = {};

    co_await connection.send(end.pattern(600, 600));
    co_await end.expect("received");
    // A request that the server has no room for makes it reclaim the credit that is idle.
    Operation<RemoteRegion> request = connection.request_region(4000);
    co_await connection.send("requested");
    co_await expect_failure(std::move(request), Errc::out_of_memory);
    co_await end.expect("reclaimed");

    // The server never takes these, and has room for only the first.
    co_await connection.send(end.pattern(3000, 3000));
    Operation<void> second = connection.send(end.pattern(3000, 3000));
    co_await connection.close();
    co_await expect_failure(std::move(second), Errc::closed);
}

Task<> credit_server(End& end) {
    co_await end.connection.offer(end.worker.allocate(1), end.terms());
    co_await end.connection.notification();
    co_await end.connection.send("notified");
    const Message message = co_await end.connection.receive();
    CHECK(message.size() == 600);
    co_await end.connection.send("received");
    co_await end.expect("requested");
    co_await end.worker.sleep(1ms);  // the reclaim goes out in a later turn of the loop
    co_await end.connection.send("reclaimed");
}

void make_memory_scarce(Options& options) { options.peer_memory_limit = 4096; }

// ---- RPC

constexpr std::size_t inline_limit = 100;

Task<> calls_client(End& end) {
    rpc::Client client(end.connection, {.inline_limit = inline_limit});
    const Message small = co_await client.call("echo", "small", {.timeout = 1h});
    CHECK(small.text() == "small");
    const Buffer body = end.pattern(2 * inline_limit, inline_limit);
    const Message large = co_await client.call("echo", body);
    CHECK(std::ranges::equal(large.bytes(), body.bytes()));

    const Buffer memory = end.worker.allocate(6);
    const std::vector<rpc::Attachment> attachments{{memory, end.terms(Access::write)}};
    co_await client.call("fill", "", {.lend = attachments});
    CHECK(memory.text() == "filled");

    const Result<Message> failed = co_await client.call("fail").result();
    CHECK(failed.error().code() == Errc::access_denied && failed.error().effect() == Effect::unknown);
    CHECK(failed.error().message().find("on purpose") != std::string::npos);

    Operation<Message> waiting = client.call("wait");
    co_await client.call("echo");
    waiting.cancel();
    co_await expect_failure(client.call("stop"), Errc::closed);
}

Task<> calls_server(End& end) {
    Promise<void> stop = end.worker.promise<void>();
    rpc::Server server(end.worker, {.inline_limit = inline_limit});
    server.add("echo", [](rpc::Request&& request) -> Task<rpc::Reply> { co_return std::move(request.body); });
    server.add("fail", [](rpc::Request&&) -> Task<rpc::Reply> {
        co_return Error(Errc::access_denied, "on purpose", Effect::unknown);
    });
    server.add("fill", [&](rpc::Request&& request) -> Task<rpc::Reply> {
        co_await request.connection.write(end.worker.copy("filled"), request.regions.at(0));
        co_return {};
    });
    server.add("wait", [&](rpc::Request&&) -> Task<rpc::Reply> {
        co_await end.worker.sleep(Duration::max());
        co_return {};
    });
    server.add("stop", [&](rpc::Request&&) -> Task<rpc::Reply> {
        stop.set();
        co_await end.worker.sleep(Duration::max());
        co_return {};
    });
    server.serve(end.connection);
    co_await stop.operation();
    CHECK(server.stats().cancelled == 1 && server.stats().failed == 1);
}

// ---- Streams

Task<> read_to_the_end(End& end, Stream& bytes, std::string_view expected) {
    const Buffer buffer = end.worker.allocate(expected.size());
    co_await bytes.read_exactly(buffer);
    CHECK(buffer.text() == expected);
    const std::size_t more = co_await bytes.read_some(buffer);
    CHECK(more == 0);
}

Task<> stream_client(End& end) {
    Stream bytes(end.connection);
    co_await bytes.write("one ");
    co_await bytes.write("two");
    bytes.close_write();
    co_await read_to_the_end(end, bytes, "three");
}

Task<> stream_server(End& end) {
    Stream bytes(end.connection);
    co_await read_to_the_end(end, bytes, "one two");
    co_await bytes.write("three");
    bytes.close_write();
}

}  // namespace

const Scenario nothing{"nothing", do_nothing, do_nothing};
const Scenario messages{"messages", messages_client, messages_server};
const Scenario leases{"leases", leases_client, leases_server};
const Scenario pages{"pages", pages_client, pages_server};
const Scenario atomics{"atomics", atomics_client, atomics_server};
const Scenario offers{"offers", offers_client, offers_server};
const Scenario credit{"credit", credit_client, credit_server, make_memory_scarce};
const Scenario calls{"calls", calls_client, calls_server};
const Scenario stream{"stream", stream_client, stream_server};

}  // namespace peer
