#include "interop/raw.hpp"

namespace belay::test {
namespace {

using RawConnect = Raw;

Check padded(Bytes actual, std::size_t size, std::string text) {
    text.resize(size);
    return same(actual, bytes_in(text));
}

TEST_F(RawConnect, PrivateDataGoesBothWaysAndCanCarryAKey) {
    listen_raw();
    near = get(verbs::resolve(*client_worker, door.address(), test_host()));
    EXPECT_EQ(near.state().stage, verbs::QueuePairState::Stage::unconnected);
    const verbs::Exposure exposure = near.expose(patterned(*client_worker, kib, 1));
    const verbs::RemoteAddress remote = exposure.remote();
    Operation<void> connecting = near.connect(std::as_bytes(std::span(&remote, 1)));

    far = get(door.next_request());
    ASSERT_EQ(far.private_data().size(), 56U);
    const Buffer copy = server_worker->allocate(kib);
    Operation<void> early =
        far.read(copy, server_worker->copy(far.private_data()).load<verbs::RemoteAddress>());
    get(far.accept(bytes_in("welcome")));
    get(std::move(connecting));
    get(std::move(early));
    EXPECT_TRUE(has_pattern(copy.bytes(), kib, 1));
    EXPECT_TRUE(padded(near.private_data(), 196, "welcome"));
    EXPECT_EQ(near.peer_address(), door.address());
    EXPECT_EQ(near.state().peer_number, far.state().number);
}

TEST_F(RawConnect, ARejectionCarriesPrivateDataAndDroppingARequestIsOne) {
    listen_raw();
    near = get(verbs::resolve(*client_worker, door.address()));
    Operation<void> connecting = near.connect();
    get(door.next_request()).reject(bytes_in("go away"));
    EXPECT_TRUE(fails(std::move(connecting), {Errc::refused, "rejected"}));
    EXPECT_TRUE(padded(near.private_data(), 148, "go away"));

    Operation<verbs::Connection> again = verbs::connect(*client_worker, door.address());
    get(door.next_request());
    EXPECT_TRUE(fails(std::move(again), {Errc::refused, "rejected"}));
}

TEST_F(RawConnect, AListenerOnAWildcardGivesTheAddressOfADevice) {
    client_options.verbs.device = server_options.verbs.device = "";
    start();
    door = verbs::listen(*server_worker, "0.0.0.0:0");
    EXPECT_FALSE(door.address().starts_with("0.0.0.0"));
    near = get(verbs::resolve(*client_worker, door.address()));
    EXPECT_EQ(near.peer_address(), door.address());
}

TEST_F(RawConnect, AListenerHoldsItsPortUntilItIsDropped) {
    listen_raw();
    const std::string where = door.address();
    EXPECT_TRUE(
        throws([&] { static_cast<void>(verbs::listen(*server_worker, where)); }, {Errc::refused, "in use"}));
    door = {};
    EXPECT_TRUE(fails(verbs::connect(*client_worker, where), {Errc::refused, "nobody listens"}));
}

TEST_F(RawConnect, CancelledNextLeavesTheRequestAndCancelledConnectWithdrawsIt) {
    listen_raw();
    Operation<verbs::Connection> connecting =
        verbs::connect(*client_worker, door.address(), bytes_in("first"));
    Operation<verbs::Connection> never_awaited = door.next_request();
    until_ready(never_awaited);
    never_awaited = {};
    far = get(door.next_request());
    EXPECT_TRUE(padded(far.private_data(), 56, "first"));

    connecting.cancel();
    EXPECT_TRUE(has_failed(std::move(connecting), {Errc::cancelled, Effect::none}));
    EXPECT_TRUE(fails(far.accept(), Errc::refused));
}

TEST_F(RawConnect, PrivateDataStaysWhenThePeerGivesUpHalfWay) {
    listen_raw();
    Operation<verbs::Connection> connecting =
        verbs::connect(*client_worker, door.address(), bytes_in("hello"));
    far = get(door.next_request());
    const Bytes request = far.private_data();
    stall(client_worker);
    Operation<void> accepting = far.accept();
    let_run(100ms);
    connecting.cancel();
    EXPECT_TRUE(fails(std::move(accepting), Errc::refused));
    ASSERT_EQ(far.private_data().data(), request.data());
    EXPECT_TRUE(padded(request, 56, "hello"));
}

TEST_F(RawConnect, ARequestThatNobodyAnswersTimesOut) {
    client_options.handshake_timeout = 300ms;
    listen_raw();
    EXPECT_TRUE(
        fails(verbs::connect(*client_worker, door.address()), {Errc::timed_out, "handshake_timeout"}));
}

TEST_F(RawConnect, RequestsBeyondTheLimitAreRejectedUntilOneIsTaken) {
    server_options.max_handshakes = 1;
    listen_raw();
    Operation<verbs::Connection> first = verbs::connect(*client_worker, door.address());
    Operation<verbs::Connection> arrived = door.next_request();
    until_ready(arrived);
    arrived = {};
    EXPECT_TRUE(fails(verbs::connect(*client_worker, door.address()), Errc::refused));
    far = get(door.next_request());
    get(far.accept());
    join();
}

TEST_F(RawConnect, CallsOutOfTurnAndBadEndpointsLeaveItUsable) {
    listen_raw();
    near = get(verbs::resolve(*client_worker, door.address()));
    EXPECT_TRUE(has_failed(near.connect(pattern(57, 1)), {Errc::too_large, "56"}));
    EXPECT_TRUE(has_failed(near.accept(), {Errc::invalid_argument, "Listener"}));
    EXPECT_TRUE(throws([&] { near.connect_to({}); }, {Errc::invalid_argument, "open()"}));
    EXPECT_EQ(near.state().stage, verbs::QueuePairState::Stage::unconnected);

    far = verbs::open(*server_worker);
    EXPECT_TRUE(throws([&] { far.connect_to({}); }, {Errc::invalid_argument, "Endpoint::queue_pair"}));
    EXPECT_TRUE(
        throws([&] { far.connect_to({.queue_pair = 9}); }, {Errc::invalid_argument, "Endpoint::gid"}));
    EXPECT_TRUE(
        throws([&] { far.connect_to({.queue_pair = 9, .mtu = 1500}); }, {Errc::invalid_argument, "mtu"}));
    far.connect_to(far.endpoint());
    EXPECT_EQ(far.state().stage, verbs::QueuePairState::Stage::connected);
}

TEST(WithoutDevice, BadAddressesAndEmptyHandlesAreInvalidArguments) {
    Worker worker;
    for (const char* address : {"127.0.0.1", "127.0.0.1:0", "tcp://127.0.0.1:1"})
        EXPECT_TRUE(has_failed(verbs::connect(worker, address), Errc::invalid_argument)) << address;
    EXPECT_TRUE(
        has_failed(verbs::resolve(worker, "127.0.0.1:1", "a name"), {Errc::invalid_argument, "numeric"}));
    EXPECT_TRUE(throws([&] { static_cast<void>(verbs::listen(worker, "nowhere")); }, Errc::invalid_argument));
    EXPECT_TRUE(has_failed(verbs::Connection().receive(), Errc::invalid_argument));
    EXPECT_TRUE(has_failed(verbs::Listener().next_request(), Errc::invalid_argument));
    EXPECT_TRUE(throws([] { verbs::Connection().state(); }, Errc::invalid_argument));
}

TEST(WithoutDevice, EveryWayToARawConnectionIsUnsupported) {
    if (!verbs::devices().empty()) GTEST_SKIP() << "this machine has a device";
    Worker worker;
    EXPECT_TRUE(throws([&] { verbs::open(worker); }, {Errc::unsupported, "RDMA device"}));
    EXPECT_TRUE(throws([&] { static_cast<void>(verbs::listen(worker, "127.0.0.1:0")); },
                       {Errc::unsupported, "RDMA device"}));
    EXPECT_TRUE(throws([&] { worker.run(verbs::connect(worker, "127.0.0.1:1")); },
                       {Errc::unsupported, "RDMA device"}));
}

}  // namespace
}  // namespace belay::test
