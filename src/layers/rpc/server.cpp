// The public face of a Service.
#include <belay/rpc/server.hpp>
#include <belay/worker.hpp>

#include "handshake/engine.hpp"
#include "layers/rpc/service.hpp"

namespace belay::rpc {

namespace {

using detail::rpc::Service;

Service& service_of(const detail::Ref<detail::RefCounted>& state) noexcept {
    return static_cast<Service&>(*state);
}

}  // namespace

Server::Server(Worker& worker, ServerOptions options)
    : state_(detail::make_ref<Service>(*detail::Internals::state(worker), options)) {}

Server::~Server() { service_of(state_).close(); }

void Server::add(std::string method, Handler handler) {
    service_of(state_).add(std::move(method), std::move(handler));
}

void Server::serve(Listener listener) { service_of(state_).serve(std::move(listener)); }

void Server::serve(Connection connection) { service_of(state_).serve(std::move(connection)); }

Operation<void> Server::shutdown() { return service_of(state_).shutdown(); }

ServerStats Server::stats() const noexcept { return service_of(state_).stats(); }

}  // namespace belay::rpc
