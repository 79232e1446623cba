#include "ucx/rig.hpp"

#include <unistd.h>

#include <filesystem>

namespace belay::test {
namespace {

using UcxConnect = Ucx;

TEST_F(UcxConnect, RequestNamesTheClientAndWaitsForItsAnswer) {
    listen_with_ucx();
    Operation<ucx::Endpoint> connecting = near_context.connect(door.address());
    ucx::ConnectionRequest request = get(door.next_request());
    EXPECT_TRUE(request.peer_address().starts_with("127.0.0.1:"));
    EXPECT_NE(request.peer_address(), door.address());
    let_run();
    EXPECT_FALSE(connecting.ready());

    far = request.accept();
    near = get(std::move(connecting));
    EXPECT_TRUE(throws([&] { far = request.accept(); }, {Errc::invalid_argument, "answered already"}));
    say(far, "welcome");
    EXPECT_EQ(hear(near_context), "welcome");
}

TEST_F(UcxConnect, RejectedOrDroppedRequestIsRefused) {
    listen_with_ucx();
    Operation<ucx::Endpoint> rejected = near_context.connect(door.address());
    ucx::ConnectionRequest request = get(door.next_request());
    request.reject();
    EXPECT_TRUE(fails(std::move(rejected), {Errc::refused, "rejected"}));

    Operation<ucx::Endpoint> dropped = near_context.connect(door.address());
    get(door.next_request());
    EXPECT_TRUE(fails(std::move(dropped), {Errc::refused, "rejected"}));
}

TEST_F(UcxConnect, StoppedListenerRefusesWhatItHadNotAnswered) {
    listen_with_ucx();
    Operation<ucx::Endpoint> connecting = near_context.connect(door.address());
    ucx::ConnectionRequest request = get(door.next_request());
    Operation<ucx::ConnectionRequest> next = door.next_request();
    door = {};
    EXPECT_TRUE(has_failed(std::move(next), Errc::closed));
    EXPECT_TRUE(throws([&] { far = request.accept(); }, Errc::closed));
    EXPECT_TRUE(fails(std::move(connecting), Errc::refused));
}

TEST_F(UcxConnect, ClientsBeyondMaxHandshakesAreRejected) {
    server_options.max_handshakes = 1;
    listen_with_ucx();
    const Operation<ucx::Endpoint> first = near_context.connect(door.address());
    const ucx::ConnectionRequest unanswered = get(door.next_request());
    EXPECT_TRUE(fails(near_context.connect(door.address()), {Errc::refused, "rejected"}));
}

TEST_F(UcxConnect, PortWithoutListenerIsRefused) {
    open();
    const Socket unused = Socket::bound("127.0.0.1");
    const std::string address = host_port("127.0.0.1", unused.port());
    EXPECT_TRUE(fails(near_context.connect(address), {Errc::refused, address}));
}

TEST_F(UcxConnect, UnansweredRequestTimesOut) {
    client_options.handshake_timeout = 50ms;
    listen_with_ucx();
    EXPECT_TRUE(fails(near_context.connect(door.address()), {Errc::timed_out, "handshake_timeout"}));
}

// UCX would pass that client's request to the listener that it had freed.
TEST_F(UcxConnect, StoppedListenerHangsUpOnAClientThatHasYetToAsk) {
    join();
    const Socket slow = Socket::connected("127.0.0.1", port_of(door.address()));
    // Clients are accepted in order, so by now UCX has the slow one.
    auto [later_near, later_far] = another(ucx::ErrorHandling::peer);
    door = {};
    std::string heard;
    EXPECT_TRUE(eventually([&] { return !slow.receive(heard); }, 5s));
    say(near, "still here");
    EXPECT_EQ(hear(far_context), "still here");
}

TEST_F(UcxConnect, PortInUseIsRefusedAndServesAgainOnceFree) {
    join();
    const std::string address = door.address();
    EXPECT_TRUE(throws([&] { door = near_context.listen(address); }, {Errc::refused, address}));
    get(far.close());
    door = {};
    door = far_context.listen(address);
    EXPECT_EQ(door.address(), address);
}

TEST_F(UcxConnect, CancelledWaitLeavesRequestForNextCall) {
    listen_with_ucx();
    Operation<ucx::ConnectionRequest> untaken = door.next_request();
    Operation<ucx::Endpoint> connecting = near_context.connect(door.address());
    until_ready(untaken);
    untaken = {};
    far = get(door.next_request()).accept();
    EXPECT_TRUE(get(std::move(connecting)));
}

TEST_F(UcxConnect, ConnectCancelledAtAnyStepLeavesBothEndsUsable) {
    listen_with_ucx();
    Operation<ucx::ConnectionRequest> next = door.next_request();
    for (int steps = 0; steps < 30; ++steps) {
        const Operation<ucx::Endpoint> connecting = near_context.connect(door.address());
        for (int step = 0; step < steps; ++step) {
            turn();
            if (!next.ready()) continue;
            try {
                far = std::exchange(next, door.next_request()).take().value().accept();
            } catch (const Exception& exception) {
                EXPECT_EQ(exception.code(), Errc::refused);
            }
        }
    }
    next = {};
    door = {};
    join();
    say(near, "still here");
    EXPECT_EQ(hear(far_context), "still here");
}

TEST_F(UcxConnect, NumberOfAClosedSocketIsNotReusedAtOnce) {
    listen_with_ucx();
    const Socket unused = Socket::bound("127.0.0.1");
    const auto next_number = [] {
        const int fd = ::dup(STDERR_FILENO);
        ::close(fd);
        return fd;
    };
    // UCX's socket gets the lowest free number, and is closed when the connect has failed.
    const int number = next_number();
    EXPECT_TRUE(fails(near_context.connect(host_port("127.0.0.1", unused.port())), Errc::refused));
    const std::string link = "/proc/self/fd/" + std::to_string(number);
    EXPECT_TRUE(eventually([&] {
        std::error_code closed;
        return std::filesystem::read_symlink(link, closed) == "anon_inode:[eventfd]";
    }));

    door = {};
    near_context.abort();
    far_context.abort();
    EXPECT_FALSE(std::filesystem::is_symlink(link));
}

TEST_F(UcxConnect, WorkersConnectByAddress) {
    open();
    near = near_context.connect_to(far_context.worker_address());
    far = far_context.connect_to(near_context.worker_address());
    say(near, "there");
    say(far, "back");
    EXPECT_EQ(hear(far_context), "there");
    EXPECT_EQ(hear(near_context), "back");
    get(near.close());
}

TEST_F(UcxConnect, CloseDeliversWhatWasSubmittedAndTakesNoMore) {
    join();
    Operation<void> sending = near.tag_send(patterned(*client_worker, large, 1), Tag{});
    Operation<void> closing = near.close();
    EXPECT_TRUE(has_failed(near.flush(), {Errc::closed, Effect::none}));
    let_run();
    EXPECT_FALSE(closing.ready());

    const Message message = get(far_context.tag_receive({}));
    EXPECT_TRUE(has_pattern(message.bytes(), large, 1));
    get(std::move(sending));
    get(std::move(closing));
    get(far.ended());
    EXPECT_TRUE(has_failed(far.flush(), Errc::peer_lost));
    get(far.close());
}

TEST_F(UcxConnect, CancelledCloseGoesOn) {
    join();
    say(near, "last words");
    near.close().cancel();
    far.ended().cancel();
    get(near.ended());
    get(far.ended());
    EXPECT_EQ(hear(far_context), "last words");
}

TEST_F(UcxConnect, AbortFailsUnfinishedWorkAtOnce) {
    join();
    const Buffer message = server_worker->allocate(large);
    Operation<void> sending = far.tag_send(message, Tag{});
    far.abort();
    EXPECT_TRUE(has_failed(std::move(sending), {Errc::closed, Effect::unknown}));
    EXPECT_TRUE(has_failed(far.close(), {Errc::closed, Effect::unknown}));
    get(near.ended());
    get(server_worker->settled(message));
}

TEST_F(UcxConnect, AbortWithoutErrorHandlingHoldsMemoryUntilThePeerIsDone) {
    join(ucx::ErrorHandling::none);
    const Buffer message = server_worker->allocate(large);
    Operation<void> sending = far.tag_send(message, Tag{});
    far.abort();
    EXPECT_TRUE(has_failed(std::move(sending), {Errc::closed, Effect::unknown}));
    let_run();
    EXPECT_TRUE(message.busy());
    get(near.close());
    get(server_worker->settled(message));
}

TEST_F(UcxConnect, WorkerThatUcxCannotDestroyIsLeakedWithItsMemory) {
    // In a child, so that the leak ends with the test.
    const Process child([this] {
        join(ucx::ErrorHandling::none);
        near.tag_send(adopted(large), Tag{}).detach();
        await_arrival();
        const Buffer into = adopted(large), exposed = adopted(64);
        Operation<Message> receiving = far_context.tag_receive(into, {});
        const ucx::Exposure exposure = far_context.expose(exposed);
        far_context.abort();
        EXPECT_TRUE(has_failed(std::move(receiving), {Errc::closed, Effect::unknown}));
        EXPECT_TRUE(into.busy() && exposed.busy());
    });
    EXPECT_EQ(exit_status(child), 0);
}

TEST_F(UcxConnect, CloseEndsAMessageThatIsStillArriving) {
    for (const auto errors : {ucx::ErrorHandling::peer, ucx::ErrorHandling::none}) {
        join(errors);
        const Buffer sent = client_worker->allocate(4 * large);
        near.tag_send(sent, Tag{}).detach();
        await_arrival();
        Operation<Message> receiving = far_context.tag_receive({});
        get(far.close());
        until_ready(receiving);
        get(client_worker->settled(sent));
    }
}

TEST_F(UcxConnect, EitherEndMayGoAtAnyStepOfTransfersInBothDirections) {
    set_both(&Options::linger, 50ms);
    for (int round = 0; round < 64; ++round) {
        join(round % 2 == 0 ? ucx::ErrorHandling::peer : ucx::ErrorHandling::none);
        std::array<std::weak_ptr<void>, 4> owners;
        near.tag_send(adopted(mib, &owners[0]), Tag{}).detach();
        far.stream_send(adopted(mib, &owners[1])).detach();
        far_context.tag_receive(adopted(mib, &owners[2]), {}).detach();
        near.stream_receive(adopted(mib, &owners[3])).detach();
        far.flush().detach();
        for (int step = 0; step < round / 8 * 3; ++step) turn();
        ucx::Endpoint& leaving = round / 2 % 2 == 0 ? near : far;
        round / 4 % 2 == 0 ? leaving.abort() : leaving.close().detach();
        get(near.ended());
        get(far.ended());
        door = {};
        std::exchange(near_context, {}).abort();
        std::exchange(far_context, {}).abort();
        for (const auto& owner : owners) ASSERT_TRUE(owner.expired());
    }
}

TEST_F(UcxConnect, DroppedEndpointGivesUpAfterLinger) {
    client_options.linger = 20ms;
    join();
    std::weak_ptr<void> owner;
    Operation<void> never_received = near.tag_send(adopted(large, &owner), Tag{});
    near = {};
    EXPECT_TRUE(fails(std::move(never_received), Errc::closed));
    until([&] { return owner.expired(); });
}

TEST_F(UcxConnect, EndpointKeepsItsContextOpen) {
    join();
    Operation<Message> waiting = near_context.tag_receive({1});
    near_context = {};
    let_run();
    say(near, "open");
    EXPECT_EQ(hear(far_context), "open");
    near = {};
    EXPECT_TRUE(fails(std::move(waiting), Errc::closed));
}

TEST_F(UcxConnect, ClosingContextClosesItsEndpointsAndListeners) {
    join();
    Operation<ucx::ConnectionRequest> next = door.next_request();
    Operation<void> sending = far.tag_send(server_worker->copy("goodbye"), Tag{});
    far_context.close().cancel();
    get(far_context.close());
    get(std::move(sending));
    EXPECT_EQ(hear(near_context), "goodbye");
    EXPECT_TRUE(has_failed(std::move(next), Errc::closed));
    EXPECT_TRUE(has_failed(far_context.tag_receive({}), Errc::closed));
    EXPECT_TRUE(throws([&] { far_context.worker_address(); }, Errc::closed));
    get(near.ended());
}

TEST_F(UcxConnect, AbortedContextHasLetGoOfAllMemoryWhenItReturns) {
    join();
    std::weak_ptr<void> sent, received, exposed;
    Operation<void> sending = near.stream_send(adopted(large, &sent));
    Operation<Message> receiving = near_context.tag_receive(adopted(64, &received), {});
    Operation<void> flushing = near_context.flush();
    const ucx::Exposure exposure = near_context.expose(adopted(64, &exposed));
    near_context.abort();
    EXPECT_TRUE(sent.expired() && received.expired() && exposed.expired());
    EXPECT_FALSE(exposure);
    EXPECT_TRUE(has_failed(std::move(sending), Errc::closed));
    EXPECT_TRUE(has_failed(std::move(receiving), Errc::closed));
    EXPECT_TRUE(has_failed(std::move(flushing), Errc::closed));
}

TEST_F(UcxConnect, HandlesOutliveTheirWorker) {
    client_options.linger = 20ms;
    join();
    near_context.am_register(1);
    far.am_send(1, {}, server_worker->allocate(64), {.protocol = ucx::Protocol::rendezvous}).detach();
    ucx::ActiveMessage message = get(near_context.am_receive(1));
    ucx::Exposure exposure = far_context.expose(server_worker->allocate(64));
    const ucx::RemoteKey key = near.unpack_key(exposure.packed_key());
    std::weak_ptr<void> owner;
    Operation<void> sending = near.tag_send(adopted(large, &owner), Tag{});

    client_worker.reset();
    EXPECT_TRUE(owner.expired());
    EXPECT_TRUE(has_failed(std::move(sending), Errc::closed));
    EXPECT_TRUE(has_failed(message.read(), Errc::closed));
    EXPECT_TRUE(has_failed(near.put(adopted(8), exposure.address(), key), Errc::closed));
    EXPECT_TRUE(has_failed(near_context.connect(door.address()), Errc::closed));
}

TEST_F(UcxConnect, ShutdownClosesContexts) {
    join();
    say(near, "before");
    get(client_worker->shutdown());
    EXPECT_TRUE(has_failed(near_context.flush(), Errc::closed));
    EXPECT_EQ(hear(far_context), "before");
}

TEST_F(UcxConnect, BadInputIsNamed) {
    open();
    EXPECT_TRUE(has_failed(near_context.connect("ucx://127.0.0.1:1"), {Errc::invalid_argument, "no scheme"}));
    EXPECT_TRUE(has_failed(near_context.connect("127.0.0.1:0"), {Errc::invalid_argument, "port 0"}));
    EXPECT_TRUE(throws([&] { near = near_context.connect_to({}); }, {Errc::invalid_argument, "no bytes"}));
    EXPECT_TRUE(throws([&] { near_context = ucx::open(*client_worker, {.devices = "missing0"}); },
                       {Errc::unsupported, "missing0"}));
    const UcxOptions misspelt{.devices = "lo", .settings = {{"NO_SUCH_SETTING", "1"}}};
    EXPECT_TRUE(throws([&] { near_context = ucx::open(*client_worker, misspelt); },
                       {Errc::invalid_argument, "NO_SUCH_SETTING"}));
}

TEST_F(UcxConnect, EmptyHandlesAreInvalidArguments) {
    EXPECT_TRUE(has_failed(near_context.tag_receive({}), {Errc::invalid_argument, "Context is empty"}));
    EXPECT_TRUE(has_failed(near.flush(), {Errc::invalid_argument, "Endpoint is empty"}));
    EXPECT_TRUE(has_failed(door.next_request(), {Errc::invalid_argument, "Listener is empty"}));
    EXPECT_TRUE(has_failed(ucx::ActiveMessage().read(), Errc::invalid_argument));
    EXPECT_TRUE(throws([&] { far = ucx::ConnectionRequest().accept(); }, Errc::invalid_argument));
    EXPECT_TRUE(ucx::Exposure().packed_key().empty());
}

TEST_F(UcxConnect, ForkedChildLeavesItsParentsEndpointsAlone) {
    join();
    const Process child([this] {
        EXPECT_TRUE(has_failed(near.flush(), {Errc::invalid_argument, "parent process"}));
        near = {};
        near_context = {};
        client_worker.reset();
    });
    EXPECT_EQ(exit_status(child), 0);
    say(near, "unharmed");
    EXPECT_EQ(hear(far_context), "unharmed");
}

}  // namespace
}  // namespace belay::test
