#include "support/fixture.hpp"

#include <belay/stream.hpp>

#include <deque>
#include <random>

namespace belay::test {
namespace {

/// The client writes to `out`, and the server reads from `in`. The streams hold the only connection handles.
class Streams : public Conformance {
protected:
    void open() {
        connect();
        out = Stream(std::exchange(client, {}));
        in = Stream(std::exchange(server, {}));
    }
    void TearDown() override {
        in = out = {};
        Conformance::TearDown();
    }

    Buffer room(std::size_t size) { return server_worker->allocate(size); }
    std::string read_text(Stream& from, std::size_t size) {
        const Buffer text = adopted(size);
        get(from.read_exactly(text));
        return std::string(text.text());
    }
    Check reads_pattern(std::size_t size, std::uint64_t seed) {
        const Buffer bytes = room(size);
        get(in.read_exactly(bytes));
        return has_pattern(bytes.bytes(), size, seed);
    }
    bool at_end(Stream& stream) { return get(stream.read_some(adopted(1))) == 0; }
    /// Writes `text`, and returns once the server's library has it.
    void deliver(std::string_view text) {
        const auto arrived = [this] { return in.connection().counters().bytes_received; };
        const std::uint64_t goal = arrived() + text.size();
        get(out.write(text));
        until([&] { return arrived() == goal; });
    }
    /// Whether `write` still waits after the server has answered all that the client has asked.
    bool waits(const Operation<void>& write) {
        client = out.connection();
        const bool waiting = held_back(write);
        client = {};
        return waiting;
    }

    Stream out, in;
};
BELAY_ON_EVERY_VARIANT(Streams);

TEST_P(Streams, ReadsIgnoreTheBoundsOfWrites) {
    open();
    deliver("one ");
    get(out.write(""));
    deliver("two ");
    get(out.write(client_worker->copy("three")));
    EXPECT_EQ(read_text(in, 6), "one tw");
    EXPECT_EQ(read_text(in, 0), "");
    EXPECT_EQ(read_text(in, 5), "o thr");
    const Buffer rest = room(100);
    EXPECT_EQ(rest.text().substr(0, get(in.read_some(rest))), "ee");
}

TEST_P(Streams, ConcurrentWritesStayWholeAndInOrder) {
    open();
    const std::vector<std::size_t> sizes = {1, 300 * kib + 1, 64, mib, 65, 128 * kib, 5000};
    std::vector<Operation<void>> writes;
    for (const std::size_t size : sizes) {
        writes.push_back(out.write(patterned(*client_worker, size, size)));
        writes.push_back(out.write(pattern(size, size + 1)));
    }
    for (const std::size_t size : sizes) {
        EXPECT_TRUE(reads_pattern(size, size));
        EXPECT_TRUE(reads_pattern(size, size + 1));
    }
    get_all(writes);
}

TEST_P(Streams, ATrickleFillsALongReadWithoutHoldingItsMessages) {
    open();
    const std::vector<std::byte> bytes = pattern(40'000, 1);
    const Buffer into = room(bytes.size() + 1);
    Operation<void> read = in.read_exactly(into);
    const std::size_t allocated = server_worker->stats().bytes_allocated;
    for (std::size_t offset = 0; offset < bytes.size(); offset += 100) {
        get(out.write(Bytes(bytes).subspan(offset, 100)));
    }
    until([&] { return in.connection().counters().bytes_received == bytes.size(); });
    until([&] { return server_worker->stats().bytes_allocated < allocated + kib; });
    get(out.write("!"));
    get(std::move(read));
    EXPECT_TRUE(same(into.bytes().first(bytes.size()), bytes));
}

TEST_P(Streams, AWriteMayExceedEveryLimitOfTheConnection) {
    use_small_window();
    server_options.max_message_size = 5000;
    client_options.max_queued_operations = 4;
    client_options.max_queued_bytes = 10 * kib;
    open();
    Operation<void> copied = out.write(pattern(200 * kib, 1));
    EXPECT_TRUE(has_failed(out.write("more"), {Errc::queue_full, Effect::none}));
    EXPECT_TRUE(reads_pattern(200 * kib, 1));
    get(std::move(copied));

    const Buffer source = patterned(*client_worker, 200 * kib, 2);
    out.write(source).detach();
    EXPECT_TRUE(source.slice(source.size() - 1, 1).busy());
    Operation<void> close = out.close();
    EXPECT_TRUE(reads_pattern(200 * kib, 2));
    EXPECT_TRUE(at_end(in));
    get(std::move(close));
    EXPECT_FALSE(source.busy());
}

TEST_P(Streams, AnIdleReaderHoldsTheWriterBack) {
    use_small_window();
    open();
    Operation<void> write = out.write(patterned(*client_worker, 2 * mib, 1));
    const Buffer first = room(1);
    get(in.read_some(first));
    EXPECT_TRUE(waits(write));
    EXPECT_LT(server_worker->stats().bytes_allocated, 512 * kib);

    const Buffer rest = room(2 * mib - 1);
    get(in.read_exactly(rest));
    get(std::move(write));
    EXPECT_TRUE(same(rest.bytes(), Bytes(pattern(2 * mib, 1)).subspan(1)));
}

TEST_P(Streams, ACancelledHalfFilledReadLosesNothingAndTouchesNothing) {
    open();
    const Buffer first = room(8);
    Operation<void> read = in.read_exactly(first);
    deliver("half");
    turn();
    read.cancel();
    EXPECT_TRUE(has_failed(std::move(read), {Errc::cancelled, Effect::none}));
    EXPECT_FALSE(first.busy());
    deliver(" and half");
    EXPECT_EQ(read_text(in, 13), "half and half");
    EXPECT_TRUE(filled_with(first.bytes(), 0));
}

TEST_P(Streams, AReadThatWasReadyButNeverAwaitedLosesNothing) {
    open();
    deliver("abcdef");
    const Buffer scratch = room(4);
    Operation<std::size_t> some = in.read_some(scratch);
    ASSERT_TRUE(some.ready());
    fill(scratch, 'x');
    some = {};
    EXPECT_TRUE(in.read_exactly(scratch).ready());
    EXPECT_EQ(read_text(in, 6), "abcdef");
}

TEST_P(Streams, ASecondReadIsRefusedUntilTheFirstIsSettled) {
    open();
    Operation<void> first = in.read_exactly(room(2));
    EXPECT_TRUE(has_failed(in.read_some(room(1)), {Errc::invalid_argument, "one read at a time"}));
    get(out.write("abcd"));
    until_ready(first);
    EXPECT_TRUE(has_failed(in.read_some(room(1)), {Errc::invalid_argument, "one read at a time"}));
    get(std::move(first));
    EXPECT_EQ(read_text(in, 2), "cd");
}

TEST_P(Streams, ACancelledWriteGoesWholeOrNotAtAll) {
    use_small_window();
    open();
    const Buffer begun = patterned(*client_worker, mib, 1), queued = patterned(*client_worker, mib, 2);
    Operation<void> first = out.write(begun), second = out.write(queued), third = out.write("after");
    EXPECT_TRUE(waits(first));
    first.cancel();
    second.cancel();
    EXPECT_TRUE(has_failed(std::move(first), {Errc::cancelled, Effect::unknown}));
    EXPECT_TRUE(has_failed(std::move(second), {Errc::cancelled, Effect::none}));
    EXPECT_TRUE(begun.busy());
    EXPECT_FALSE(queued.busy());

    EXPECT_TRUE(reads_pattern(mib, 1));
    EXPECT_EQ(read_text(in, 5), "after");
    get(client_worker->settled(begun));
}

TEST_P(Streams, HalfCloseEndsOneDirection) {
    open();
    Operation<void> request = out.write("request");
    out.close_write();
    out.close_write();
    EXPECT_TRUE(has_failed(out.write("late"), {Errc::closed, "for writing"}));
    EXPECT_TRUE(fails(in.read_exactly(room(8)), {Errc::closed, "after 7 of 8 bytes"}));
    EXPECT_EQ(read_text(in, 7), "request");
    EXPECT_TRUE(at_end(in));
    EXPECT_TRUE(at_end(in));

    get(in.write("reply"));
    get(in.close());
    EXPECT_EQ(read_text(out, 5), "reply");
    EXPECT_TRUE(at_end(out));
    get(out.close());
}

TEST_P(Streams, DroppingTheLastHandleFinishesWritesAndFailsARead) {
    use_small_window();
    open();
    Operation<void> write = out.write(pattern(mib, 1));
    Operation<std::size_t> read = out.read_some(adopted(1));
    out = {};
    EXPECT_TRUE(has_failed(std::move(read), {Errc::closed, "this end"}));
    EXPECT_TRUE(reads_pattern(mib, 1));
    EXPECT_TRUE(at_end(in));
    get(std::move(write));
}

TEST_P(Streams, ACloseWaitsForASlowReaderAndCutsNothing) {
    use_small_window();
    server_options.peer_memory_limit = mib;
    open();
    out.write(patterned(*client_worker, 3 * mib, 1)).detach();
    Operation<void> closed = out.close();
    for (int turn = 0; turn < 1000; ++turn) {
        poll_only(client_worker);
        poll_only(server_worker);
    }
    EXPECT_FALSE(closed.ready());
    EXPECT_TRUE(reads_pattern(3 * mib, 1));
    EXPECT_TRUE(at_end(in));
    get(std::move(closed));
}

TEST_P(Streams, BothEndsMayCloseWithWritesThatNobodyReads) {
    use_small_window();
    client_options.max_queued_operations = server_options.max_queued_operations = 2;
    open();
    out.write(pattern(mib, 1)).detach();
    in.write(pattern(mib, 2)).detach();
    const Operation<void> first = out.close(), second = in.close();
    until([&] { return first.ready() && second.ready(); });
    // The send of a lent message outlasts the peer's close, until its lease is fenced.
    until([this] {
        return out.connection().stats().operations_in_flight + in.connection().stats().operations_in_flight ==
               0;
    });
}

TEST_P(Streams, ALostPeerIsNotTheEndOfTheStream) {
    use_small_window();
    open();
    deliver("part");
    Operation<void> write = in.write(pattern(mib, 1));
    until([this] { return out.connection().counters().bytes_received > 0; });
    out.connection().abort();
    EXPECT_TRUE(fails(in.read_exactly(room(5)), Errc::peer_lost));
    EXPECT_EQ(read_text(in, 4), "part");
    EXPECT_TRUE(fails(in.read_some(room(1)), Errc::peer_lost));
    EXPECT_TRUE(fails(std::move(write), {Errc::peer_lost, Effect::unknown}));
}

TEST_P(Streams, NorIsAConnectionThatClosesUnderIt) {
    open();
    get(out.connection().close());
    EXPECT_TRUE(fails(in.read_some(room(1)), {Errc::peer_lost, "without ending its stream"}));
    EXPECT_TRUE(fails(out.read_some(adopted(1)), Errc::closed));
}

TEST_P(Streams, BadArgumentsAndPlainMessagesAreNamed) {
    EXPECT_TRUE(throws([] { Stream{Connection()}; }, {Errc::invalid_argument, "Connection is empty"}));
    EXPECT_TRUE(throws([] { Stream().close_write(); }, {Errc::invalid_argument, "Stream is empty"}));
    EXPECT_TRUE(has_failed(Stream().write("x"), {Errc::invalid_argument, "Stream is empty"}));
    open();
    static constexpr std::array<std::byte, 1> constant{};
    EXPECT_TRUE(has_failed(in.read_some(Buffer::adopt_read_only(constant, nullptr)), Errc::access_denied));
    EXPECT_TRUE(has_failed(in.read_some(room(0)), {Errc::invalid_argument, "at least one byte"}));
    EXPECT_TRUE(has_failed(in.read_exactly({}), {Errc::invalid_argument, "Buffer is empty"}));
    EXPECT_TRUE(has_failed(out.write(Buffer()), {Errc::invalid_argument, "Buffer is empty"}));
    get(out.connection().send("plain"));
    EXPECT_TRUE(fails(in.read_some(room(9)), {Errc::protocol_error, "plain message"}));
}

TEST_P(Streams, HandlesAndOperationsOutliveTheirWorker) {
    use_small_window();
    client_options.linger = 0s;
    client_options.max_queued_operations = 2;
    open();
    Operation<void> write = out.write(pattern(mib, 1));
    Operation<std::size_t> read = out.read_some(adopted(1));
    client_worker.reset();
    EXPECT_TRUE(write.ready() && !std::move(write).take());
    EXPECT_TRUE(has_failed(std::move(read), Errc::closed));
    EXPECT_TRUE(fails(in.read_exactly(room(mib)), Errc::peer_lost));
}

TEST_P(Streams, RandomCancelsLoseAndRepeatNothing) {
    use_small_window();
    server_options.max_message_size = 8 * kib;
    open();
    std::mt19937_64 random(1);
    const auto below = [&random](std::size_t limit) { return random() % limit; };
    const auto any_size = [&] { return 1 + below(std::size_t{1} << below(17)); };

    struct Write {
        Operation<void> operation;
        std::vector<std::byte> bytes;
    };
    std::deque<Write> writes;
    std::vector<std::byte> written, read;
    std::size_t withdrawn = 0, reads_dropped = 0;
    const auto settle_oldest_write = [&] {
        writes.front().operation.cancel();
        const Result<void> result = std::move(writes.front().operation).take();
        const bool goes = result || result.error().effect() == Effect::unknown;
        if (goes) written.insert(written.end(), writes.front().bytes.begin(), writes.front().bytes.end());
        withdrawn += goes ? 0 : 1;
        writes.pop_front();
    };
    const auto keep = [&read](Bytes bytes) { read.insert(read.end(), bytes.begin(), bytes.end()); };
    // Whether to await it, after some turns; if not, it is dropped in whatever state it has reached.
    const auto awaited = [&](const auto& operation) {
        for (std::size_t turns = below(3); turns > 0; --turns) {
            poll_only(client_worker);
            poll_only(server_worker);
        }
        const bool wanted = operation.ready() && below(3) != 0;
        reads_dropped += wanted ? 0 : 1;
        return wanted;
    };

    for (std::uint64_t round = 0; round < 600; ++round) {
        std::vector<std::byte> bytes = pattern(any_size(), round);
        Operation<void> write = below(2) == 0 ? out.write(bytes) : out.write(client_worker->copy(bytes));
        writes.push_back({std::move(write), std::move(bytes)});
        if (below(4) == 0) writes[below(writes.size())].operation.cancel();
        while (writes.size() > below(8)) settle_oldest_write();

        const Buffer into = room(any_size());
        if (below(2) == 0) {
            Operation<std::size_t> some = in.read_some(into);
            if (awaited(some)) keep(into.bytes().first(get(std::move(some))));
        } else if (Operation<void> all = in.read_exactly(into); awaited(all)) {
            get(std::move(all));
            keep(into.bytes());
        }
    }
    while (!writes.empty()) settle_oldest_write();
    out.close_write();
    const Buffer into = room(64 * kib);
    while (const std::size_t count = get(in.read_some(into))) keep(into.bytes().first(count));

    EXPECT_TRUE(same(read, written));
    EXPECT_GT(withdrawn, 0U);
    EXPECT_GT(reads_dropped, 0U);
}

}  // namespace
}  // namespace belay::test
