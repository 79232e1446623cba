// How long a stream's end waits for a peer that does not read. The times are virtual.
#include "thrown.hpp"

#include <belay/belay.hpp>
#include <belay/stream.hpp>
#include <belay/testing.hpp>

#include <gtest/gtest.h>

namespace belay::test {
namespace {

using namespace std::chrono_literals;

class StreamClose : public testing::Test {
protected:
    static constexpr std::size_t window = std::size_t{64} << 10, mebibyte = std::size_t{1} << 20;
    static constexpr Duration peer_timeout = 10s;

    /// Writes `size` bytes, far more than the window, to a peer that has not even made its Stream.
    void write_unread(std::size_t size, std::size_t peer_memory_limit = 64 * mebibyte) {
        writer.emplace(writer_options);
        reader.emplace(Options{
            .peer_memory_limit = peer_memory_limit, .message_window = window, .simulation = &simulation});
        Listener listener = reader->listen("127.0.0.1:0");
        out = Stream(simulation.run(writer->connect(listener.address())));
        peer = simulation.run(listener.accept());
        source = writer->allocate(size);
        out.write(source).detach();
    }

    /// Reads to the end of the stream, and returns how many bytes that was.
    std::size_t read_all(Duration pause = 0s) {
        Stream in(peer);
        const Buffer into = reader->allocate(window);
        std::size_t total = 0;
        while (const std::size_t count = simulation.run(in.read_some(into))) {
            total += count;
            simulation.run_for(pause);
        }
        return total;
    }

    Simulation simulation;
    Options writer_options{.peer_timeout = peer_timeout, .simulation = &simulation};
    std::optional<Worker> writer, reader;
    Stream out;
    Connection peer;
    Buffer source;
};

TEST_F(StreamClose, EndsWithoutLossIfThePeerNeverReads) {
    write_unread(mebibyte);
    simulation.run(out.close().timeout(3 * peer_timeout));
    EXPECT_EQ(read_all(), mebibyte);
}

TEST_F(StreamClose, GoesOnAfterItsWaitIsCancelled) {
    write_unread(mebibyte);
    EXPECT_EQ(thrown_by([&] { simulation.run(out.close().timeout(1s)); }), Errc::timed_out);
    simulation.run_for(3 * peer_timeout);
    EXPECT_EQ(writer->stats().connections, 0U);
    EXPECT_EQ(read_all(), mebibyte);
}

TEST_F(StreamClose, WaitsThroughAnyPauseOfAReaderThatHasNoRoomForTheRest) {
    write_unread(3 * mebibyte, mebibyte);
    Operation<void> closed = out.close();
    simulation.run_for(100 * peer_timeout);
    EXPECT_FALSE(closed.ready());
    EXPECT_EQ(read_all(), 3 * mebibyte);
    simulation.run(std::move(closed));
}

TEST_F(StreamClose, AHalfCloseLeavesTheConnectionOpen) {
    write_unread(mebibyte);
    out.close_write();
    simulation.run_for(100 * peer_timeout);
    EXPECT_EQ(writer->stats().connections, 1U);
    EXPECT_EQ(read_all(), mebibyte);
}

TEST_F(StreamClose, ADroppedStreamLetsGoOfAPeerThatNeverReads) {
    write_unread(mebibyte);
    out = {};
    simulation.run_for(3 * peer_timeout);
    EXPECT_EQ(writer->stats().connections, 0U);
    EXPECT_FALSE(source.busy());
    EXPECT_EQ(read_all(), mebibyte);
}

TEST_F(StreamClose, ADroppedStreamKeepsServingASlowReader) {
    write_unread(3 * mebibyte, mebibyte);
    out = {};
    EXPECT_EQ(read_all(peer_timeout / 4), 3 * mebibyte);
}

TEST_F(StreamClose, ADroppedStreamSparesAConnectionThatIsStillHeld) {
    write_unread(mebibyte);
    Connection held = out.connection();
    out = {};
    simulation.run_for(100 * peer_timeout);
    EXPECT_EQ(writer->stats().connections, 1U);
    held = {};
    simulation.run_for(3 * peer_timeout);
    EXPECT_EQ(writer->stats().connections, 0U);
}

TEST_F(StreamClose, WhatADroppedStreamCannotDeliverIsAnErrorAtBothEnds) {
    for (const std::size_t max_queued_operations : {2, 1000}) {
        writer_options.max_queued_operations = max_queued_operations;
        write_unread(3 * mebibyte, mebibyte);
        Operation<void> closed = std::exchange(out, {}).close();
        simulation.run_for(3 * peer_timeout);
        ASSERT_TRUE(closed.ready());
        EXPECT_EQ(std::move(closed).take().error().effect(), Effect::unknown);
        EXPECT_EQ(writer->stats().connections, 0U);
        EXPECT_FALSE(source.busy());
        EXPECT_EQ(thrown_by([&] { read_all(); }), Errc::peer_lost);
    }
}

TEST_F(StreamClose, FailsWhenThePeerDiesDuringTheWait) {
    write_unread(3 * mebibyte, mebibyte);
    Operation<void> closed = out.close();
    simulation.run_for(1s);
    simulation.kill(*reader);
    EXPECT_EQ(thrown_by([&] { simulation.run(std::move(closed).timeout(2s)); }), Errc::peer_lost);
}

TEST_F(StreamClose, EndsWithItsWorker) {
    write_unread(mebibyte);
    Operation<void> closed = out.close();
    simulation.run_for(1s);
    writer.reset();
    EXPECT_EQ(std::move(closed).take().error().code(), Errc::cancelled);
    EXPECT_EQ(read_all(), mebibyte);
}

}  // namespace
}  // namespace belay::test
