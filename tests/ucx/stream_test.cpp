#include "ucx/rig.hpp"

namespace belay::test {
namespace {

class UcxStream : public Ucx {
protected:
    void SetUp() override { join(); }

    void write(std::string_view text) { get(near.stream_send(client_worker->copy(text))); }
    std::string read(std::size_t size) {
        const Buffer into = server_worker->allocate(size);
        get(far.stream_receive(into));
        return std::string(into.text());
    }
};

TEST_F(UcxStream, BytesArriveInOrderWithoutBoundaries) {
    write("ab");
    const std::array parts{client_worker->copy("cd"), client_worker->copy("ef")};
    get(near.stream_send(parts));
    EXPECT_EQ(read(3), "abc");
    EXPECT_EQ(read(3), "def");
}

TEST_F(UcxStream, LargeWriteArrivesWhole) {
    Operation<void> sending = near.stream_send(patterned(*client_worker, 3 * mib, 1));
    const Buffer into = server_worker->allocate(3 * mib);
    get(far.stream_receive(into));
    EXPECT_TRUE(has_pattern(into.bytes(), 3 * mib, 1));
    get(std::move(sending));
}

TEST_F(UcxStream, ReceiveSomeGivesWhatIsThere) {
    const Buffer into = server_worker->allocate(64);
    EXPECT_EQ(get(far.stream_receive_some(into.slice(0, 0))), 0U);
    Operation<std::size_t> receiving = far.stream_receive_some(into);
    write("short");
    EXPECT_EQ(into.slice(0, get(std::move(receiving))).text(), "short");
}

TEST_F(UcxStream, CancelledOrUntakenReceiveLosesNoBytes) {
    const Buffer into = server_worker->allocate(6);
    Operation<void> receiving = far.stream_receive(into);
    write("abc");
    await_arrival();
    receiving.cancel();
    EXPECT_FALSE(into.busy());

    receiving = far.stream_receive(into);
    write("def");
    until_ready(receiving);
    receiving = {};
    EXPECT_EQ(read(6), "abcdef");
}

TEST_F(UcxStream, ReceivesTakeTurns) {
    const Buffer into = server_worker->allocate(1);
    Operation<void> first = far.stream_receive(into);
    EXPECT_TRUE(has_failed(far.stream_receive(into), {Errc::invalid_argument, "previous receive"}));
    write("xy");
    const auto await_it = [](Operation<void>& operation) -> Task<> { co_await operation; };
    get(server_worker->spawn(await_it(first)));
    EXPECT_EQ(read(1), "y");
}

TEST_F(UcxStream, BytesOutlastTheEndpoint) {
    write("last words");
    get(near.close());
    get(far.ended());
    const Buffer into = server_worker->allocate(64);
    EXPECT_TRUE(has_failed(far.stream_receive(into), Errc::peer_lost));
    EXPECT_EQ(into.slice(0, get(far.stream_receive_some(into))).text(), "last words");
    EXPECT_TRUE(has_failed(far.stream_receive_some(into), Errc::peer_lost));
}

TEST_F(UcxStream, CancelledSendHoldsItsBufferAndStillArrives) {
    stall(server_worker);
    const Buffer sent = patterned(*client_worker, large, 2);
    near.stream_send(sent).cancel();
    let_run();
    EXPECT_TRUE(sent.busy());
    resume();
    const Buffer into = server_worker->allocate(large);
    get(far.stream_receive(into));
    EXPECT_TRUE(has_pattern(into.bytes(), large, 2));
    get(client_worker->settled(sent));
}

}  // namespace
}  // namespace belay::test
