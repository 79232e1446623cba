#include "peer.hpp"

#include <belay/rpc.hpp>

#include <array>

namespace belay::bench {
namespace {

Task<rpc::Reply> do_nothing(rpc::Request&& /*request*/) { co_return rpc::Reply(); }

Task<> serve(Worker& worker, rpc::Server& server, Connection client) {
    std::vector<RemoteRegion> regions;
    Buffer source;
    for (;;) {
        const Message message = co_await client.receive();
        switch (message.tag()) {
            case request::echo.value: co_await client.send(message.bytes()); break;
            case request::open.value: regions.push_back(co_await client.open(message.load<Token>())); break;
            case request::fill.value:
                if (source.size() != regions.back().size()) {
                    source = worker.allocate_for_overwrite(regions.back().size());
                    std::ranges::fill(source.mutable_bytes(), std::byte{0x5a});
                }
                co_await client.write(source, regions.back(), {.notify = 1});
                break;
            case request::forget.value: regions.clear(); break;
            case request::serve_rpc.value: server.serve(std::move(client)); co_return;
            default: throw std::invalid_argument("a message has an unknown tag");
        }
    }
}

// A failure drops its connection, which is how the measuring process learns of it.
Task<> serve_all(Worker& worker, Listener listener) {
    rpc::Server server(worker);
    server.add("nothing", do_nothing);
    TaskGroup clients(worker);
    for (;;) {
        Connection client = co_await listener.accept();
        clients.spawn(serve(worker, server, std::move(client)));
    }
}

}  // namespace

Peer::Peer(std::string_view transport) {
    std::array<int, 2> ends{};
    checked(pipe(ends.data()), "pipe");
    process_.emplace([&] {
        Worker worker;
        Listener listener = worker.listen(fmt::format("{}://127.0.0.1:0", transport));
        const std::string address = listener.address();
        checked(write(ends[1], address.data(), address.size()), "write");
        worker.run(serve_all(worker, std::move(listener)));
    });
    close(ends[1]);
    std::array<char, 64> text{};
    address_.assign(text.data(), checked(read(ends[0], text.data(), text.size()), "read"));
    close(ends[0]);
    if (address_.empty()) throw std::runtime_error("the peer process could not listen");
}

}  // namespace belay::bench
