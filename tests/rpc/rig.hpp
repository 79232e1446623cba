#pragma once

#include "support/fixture.hpp"

#include <belay/rpc.hpp>

#include <deque>

namespace belay::test {

/// A client and a server with three methods: "echo"; "hold", which waits until the test lets it go on and
/// then echoes; and "throw".
class RpcRig : public Fixture {
public:
    using Fixture::Fixture;

protected:
    /// A call to "hold" whose handler has started.
    struct Held {
        Promise<void> proceed;
        rpc::Request* request;  ///< Null once the handler has been destroyed.
    };

    void TearDown() override {
        caller = {};
        service.reset();
        held.clear();
        Fixture::TearDown();
    }

    void serve_calls() {
        start();
        service.emplace(*server_worker, limits);
        service->add("echo", echo);
        service->add("hold", [this](rpc::Request request) { return hold(std::move(request)); });
        service->add("throw", throw_up);
        Listener door = server_worker->listen(address());
        where = door.address();
        service->serve(std::move(door));
        caller = new_caller();
    }
    rpc::Client new_caller() { return rpc::Client(get(client_worker->connect(where)), caller_options); }

    void until_held(std::size_t count) {
        until([&] { return held.size() >= count; });
    }
    std::string text_of(Operation<Message> call, Where from = Where::current()) {
        const Message reply = get(std::move(call), from);
        return std::string(reply.text());
    }
    bool still_answers() { return text_of(caller.call("echo", "still there")) == "still there"; }

    rpc::ServerOptions limits;
    rpc::ClientOptions caller_options;
    std::optional<rpc::Server> service;
    std::string where;
    rpc::Client caller;
    std::deque<Held> held;

private:
    static Task<rpc::Reply> echo(rpc::Request request) { co_return std::move(request.body); }

    static Task<rpc::Reply> throw_up(rpc::Request request) {
        if (request.body.size() == 0) throw Exception(Error(Errc::peer_lost, "a back end went away"));
        throw std::runtime_error(std::string(request.body.text()));
        co_return {};
    }

    Task<rpc::Reply> hold(rpc::Request request) {
        Held& entry = held.emplace_back(Held{server_worker->promise<void>(), &request});
        const std::shared_ptr<void> on_exit(nullptr, [&entry](void*) { entry.request = nullptr; });
        co_await entry.proceed.operation();
        co_return std::move(request.body);
    }
};

class RpcOnEveryVariant : public testing::WithParamInterface<Variant>, public RpcRig {
public:
    RpcOnEveryVariant() : RpcRig(GetParam()) {}
};

/// For what does not depend on the transport.
class RpcOverTcp : public RpcRig {
public:
    RpcOverTcp() : RpcRig({"tcp", "tcp"}) {}
};

}  // namespace belay::test
