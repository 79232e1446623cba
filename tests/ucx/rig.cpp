#include "ucx/rig.hpp"

#include <cstdlib>

namespace belay::test {

Ucx::Ucx() {
    // These reach the programs that the tests start, too.
    ::setenv("UCX_NET_DEVICES", "lo", 1);
    ::setenv("UCX_TLS", "tcp", 1);
    ::setenv("UCX_RNDV_THRESH", "256k", 1);  // Its default differs between versions.
}

void Ucx::TearDown() {
    // A close needs its peer's answer, so both workers run until both contexts have closed.
    resume();
    const Operation<void> near_closed = near_context.close(), far_closed = far_context.close();
    EXPECT_TRUE(eventually([&] { return near_closed.ready() && far_closed.ready(); }));
    near = far = {};
    door = {};
    near_context = far_context = {};
    Fixture::TearDown();
}

void Ucx::open() {
    start();
    if (!near_context) near_context = ucx::open(*client_worker);
    if (!far_context) far_context = ucx::open(*server_worker);
}

void Ucx::listen_with_ucx() {
    open();
    if (!door) door = far_context.listen("127.0.0.1:0");
}

void Ucx::join(ucx::ErrorHandling errors) {
    listen_with_ucx();
    std::tie(near, far) = another(errors);
}

std::pair<ucx::Endpoint, ucx::Endpoint> Ucx::another(ucx::ErrorHandling errors) {
    Operation<ucx::Endpoint> connecting = near_context.connect(door.address(), errors);
    ucx::Endpoint accepted = get(door.next_request()).accept();
    get(accepted.flush());
    return {get(std::move(connecting)), std::move(accepted)};
}

void Ucx::say(ucx::Endpoint& from, std::string_view text, std::uint64_t tag) {
    get(from.tag_send(client_worker->copy(text), Tag{tag}));
}

std::string Ucx::hear(ucx::Context& at, TagFilter filter) {
    const Message message = get(at.tag_receive(filter));
    return std::string(message.text());
}

void Ucx::await_arrival() {
    constexpr std::uint64_t marker = 0xfe11ce;
    say(near, "", marker);
    hear(far_context, {marker});
}

}  // namespace belay::test
