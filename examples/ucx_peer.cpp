// Either end of UCX's own example, ucp_client_server, which knows nothing of Belay:
//
//     ucx_peer server tag 127.0.0.1:13337        ucp_client_server -c tag -a 127.0.0.1
//     ucx_peer client am 127.0.0.1:13337         ucp_client_server -c am -l 127.0.0.1
//
// The client sends one string. In newer versions of UCX's example, the server then sends one back, and in
// older ones, the two just hang up. UCX listens on every interface, unless UCX_NET_DEVICES names some.
#include <belay/belay.hpp>
#include <belay/ucx.hpp>

#include <iostream>
#include <string_view>

namespace ucx = belay::ucx;
using namespace std::literals;

// The other program expects these, and 16 bytes that end with a zero.
constexpr std::uint64_t tag = 0xcafe;
constexpr std::uint16_t am_id = 0;
constexpr std::string_view greeting = "Belay says hi!!\0"sv;

belay::Operation<void> send(ucx::Endpoint& peer, std::string_view mode, const belay::Buffer& message) {
    if (mode == "tag") return peer.tag_send(message, belay::Tag{tag});
    if (mode == "stream") return peer.stream_send(message);
    return peer.am_send(am_id, {}, message);
}

belay::Task<> receive(belay::Worker& worker, ucx::Context context, ucx::Endpoint peer,
                      std::string_view mode) {
    belay::Buffer data = worker.allocate(greeting.size());
    if (mode == "tag") {
        co_await context.tag_receive(data, {tag});
    } else if (mode == "stream") {
        co_await peer.stream_receive(data);
    } else {
        ucx::ActiveMessage message = co_await context.am_receive(am_id);
        data = co_await message.read();
    }
    std::cout << "received: " << data.text().substr(0, data.text().find('\0')) << '\n';
}

belay::Task<> client(belay::Worker& worker, ucx::Context context, std::string_view mode,
                     std::string_view address) {
    ucx::Endpoint server = co_await context.connect(address);
    co_await send(server, mode, worker.copy(greeting));
    std::cout << "sent: " << greeting.substr(0, greeting.size() - 1) << '\n';

    // A tagged or active message may come from any endpoint, so its receive outlasts this one.
    belay::Operation<void> answer = worker.spawn(receive(worker, context, server, mode));
    belay::Operation<void> hung_up = server.ended();
    co_await belay::first_of(hung_up, answer);
}

belay::Task<> server(belay::Worker& worker, ucx::Context context, std::string_view mode,
                     std::string_view address) {
    ucx::Listener listener = context.listen(address);
    std::cout << "listening on " << listener.address() << '\n' << std::flush;
    ucx::ConnectionRequest request = co_await listener.next_request();
    std::cout << "accepting " << request.peer_address() << '\n';
    ucx::Endpoint client = request.accept();
    co_await worker.spawn(receive(worker, context, client, mode)).timeout(10s);

    // An older client hangs up now, and an active message that it has no handler for would crash it.
    if (co_await client.ended().timeout(1s).result()) co_return;
    co_await send(client, mode, worker.copy(greeting));
    co_await client.ended();
}

int main(int argc, char** argv) try {
    const std::string_view role = argc == 4 ? argv[1] : "", mode = argc == 4 ? argv[2] : "";
    if ((role != "client" && role != "server") || (mode != "tag" && mode != "stream" && mode != "am")) {
        std::cerr << "usage: ucx_peer client|server tag|stream|am HOST:PORT\n";
        return 2;
    }
    belay::Worker worker;
    ucx::Context context = ucx::open(worker);
    context.am_register(am_id);
    worker.run((role == "client" ? client : server)(worker, context, mode, argv[3]));
} catch (const belay::Exception& exception) {
    std::cerr << "ucx_peer: " << exception.what() << '\n';
    return 1;
}
