#include "desk.hpp"
#include "options.hpp"
#include "pending.hpp"
#include "stats.hpp"

#include <belay/rpc/channel.hpp>
#include <belay/rpc/server.hpp>

namespace belay::python {

template <>
struct ToPython<rpc::Response> {
    static nb::object from(const std::shared_ptr<Home>& home, rpc::Response response) {
        std::vector<Owned<RemoteRegion>> regions;
        regions.reserve(response.regions.size());
        for (RemoteRegion& region : response.regions) regions.emplace_back(home, std::move(region));
        return nb::make_tuple(Received(std::move(response.body)), std::move(regions));
    }
};

namespace {

using OwnedServer = Owned<std::unique_ptr<rpc::Server>>;

rpc::ClientOptions client_options(Keywords& keywords) {
    rpc::ClientOptions options;
    keywords.read("inline_limit", options.inline_limit);
    keywords.read("max_reply_size", options.max_reply_size);
    return options;
}

void make_client(Owned<rpc::Client>* place, Owned<Connection>& connection, const nb::dict& given) {
    Keywords keywords(given);
    const rpc::ClientOptions options = client_options(keywords);
    keywords.finish();
    new (place) Owned<rpc::Client>(connection.home(), rpc::Client(connection.use(), options));
}

void make_channel(Owned<rpc::Channel>* place, Home& home, nb::handle address, const nb::dict& given) {
    std::string where = text(address, "address");
    Keywords keywords(given);
    rpc::ChannelOptions options{.client = client_options(keywords)};
    keywords.read("max_attempts", options.max_attempts);
    keywords.read("first_backoff", options.first_backoff);
    keywords.read("longest_backoff", options.longest_backoff);
    keywords.read("greeting", options.greeting);
    keywords.finish();
    new (place) Owned<rpc::Channel>(home.shared_from_this(),
                                    rpc::Channel(home.worker(), std::move(where), std::move(options)));
}

template <class Caller, bool borrows>
Started call(Owned<Caller>& owner, nb::handle method, nb::handle request, Maybe timeout,
             const nb::tuple& lend) {
    const std::string name = text(method, "method");
    const std::vector<rpc::Attachment> lent = attachments(lend);
    const rpc::CallOptions options{duration(timeout, "timeout"), lent};
    const auto submit = [&](const auto& body) {
        return start(owner, body.size(), [&](Caller& caller) {
            if constexpr (borrows) {
                return caller.borrow(name, body, options);
            } else {
                return caller.call(name, body, options);
            }
        });
    };
    return nb::isinstance<nb::bytes>(request) ? submit(bytes_of(nb::borrow<nb::bytes>(request)))
                                              : submit(nb::cast<const Memory&>(request).buffer);
}

template <class Caller>
nb::class_<Owned<Caller>> bind_caller(nb::module_& module, const char* name) {
    return nb::class_<Owned<Caller>>(module, name, nb::is_final())
        .def("call", call<Caller, false>)
        .def("borrow", call<Caller, true>)
        .def("connection", [](Owned<Caller>& owner) -> std::optional<Owned<Connection>> {
            Connection connection = owner.use().connection();
            if (!connection) return std::nullopt;
            return Owned<Connection>(owner.home(), std::move(connection));
        });
}

rpc::ServerOptions server_options(const nb::dict& given) {
    rpc::ServerOptions options;
    Keywords keywords(given);
    keywords.read("max_calls", options.max_calls);
    keywords.read("max_calls_per_connection", options.max_calls_per_connection);
    keywords.read("max_bytes", options.max_bytes);
    keywords.read("max_bytes_per_connection", options.max_bytes_per_connection);
    keywords.read("inline_limit", options.inline_limit);
    keywords.read("stall_time", options.stall_time);
    keywords.finish();
    return options;
}

void make_server(OwnedServer* place, Home& home, const nb::dict& given) {
    const rpc::ServerOptions options = server_options(given);
    new (place) OwnedServer(home.shared_from_this(), std::make_unique<rpc::Server>(home.worker(), options));
}

rpc::Server& server_of(OwnedServer& server) {
    if (!server.use()) throw std::runtime_error("the server is closed");
    return *server.use();
}

Task<rpc::Reply> ask_handler(std::shared_ptr<Desk> desk, std::string method, rpc::Request request) {
    Desk::Question question = Desk::Call{std::move(method), std::move(request)};
    Desk::Answer answer = co_await Desk::ask(std::move(desk), std::move(question));
    if (!answer) co_return answer.error();
    co_return std::move(*answer);
}

void add_method(OwnedServer& server, const std::string& method, OwnedDesk& owned) {
    const std::shared_ptr<Desk> desk = desk_in(*server.home(), owned);
    server_of(server).add(method, [desk, method](rpc::Request&& request) {
        return ask_handler(desk, method, std::move(request));
    });
}

template <class Source>
void serve(OwnedServer& server, Owned<Source>& source) {
    if (source.home() != server.home()) raise_value_error("a server cannot serve for two workers");
    rpc::Server& serving = server_of(server);
    if constexpr (std::is_copy_constructible_v<Source>) {
        serving.serve(source.use());
    } else {
        serving.serve(std::move(source.use()));
    }
}

nb::dict server_stats(OwnedServer& server) {
    const rpc::ServerStats stats = server_of(server).stats();
    nb::dict figures;
    BELAY_FIGURE(connections);
    BELAY_FIGURE(calls);
    BELAY_FIGURE(bytes);
    BELAY_FIGURE(answered);
    BELAY_FIGURE(failed);
    BELAY_FIGURE(refused);
    BELAY_FIGURE(cancelled);
    return figures;
}

}  // namespace

void bind_rpc(nb::module_& module) {
    bind_caller<rpc::Client>(module, "Client").def("__init__", make_client);
    bind_caller<rpc::Channel>(module, "Channel").def("__init__", make_channel);
    nb::class_<OwnedServer>(module, "Server", nb::is_final())
        .def("__init__", make_server)
        .def("add", add_method)
        .def("serve_listener", serve<Listener>)
        .def("serve_connection", serve<Connection>)
        .def("shutdown",
             [](OwnedServer& server) { return started(server.home(), server_of(server).shutdown()); })
        .def("stats", server_stats)
        .def("release", [](OwnedServer& server) { server.look().reset(); });
}

}  // namespace belay::python
