#include "interop/ucx/listener.hpp"

#include "interop/ucx/raw_endpoint.hpp"

namespace belay::detail::ucx {

namespace {

Error listener_stopped() { return {Errc::closed, "the listener has stopped"}; }

}  // namespace

RawListener::RawListener(RawContext& context, const Address& address)
    : context_(&context), keeps_context_open_(context.handle()) {
    const std::vector<SocketAddress> hosts = resolve(address.host, address.port);
    for (auto host = hosts.begin(); listener_ == nullptr; ++host) {
        try {
            address_ = *host;
            listener_ = context.ucp().listen(address_, *this);
        } catch (const Exception&) {
            if (host + 1 == hosts.end()) throw;
        }
    }
    context.add(*this);
}

void RawListener::on_request(ucp_conn_request* request, const SocketAddress& client) noexcept {
    if (unanswered_count_ >= engine().options().max_handshakes)
        return context_->ucp().reject(listener_, request);
    auto state = make_ref<RawRequest>(*this, request, client);
    unanswered_.push_back(*state);
    ++unanswered_count_;
    untaken_.push(make_handle<api::ConnectionRequest>(std::move(state)));
}

ucp_conn_request* RawListener::answer(RawRequest& request) noexcept {
    request.unlink();
    --unanswered_count_;
    return request.handle;
}

api::Endpoint RawListener::accept(RawRequest& request) {
    if (listener_ == nullptr) listener_stopped().raise();
    if (!request.linked()) raise(Errc::invalid_argument, "the request has been answered already");
    return RawEndpoint::make(*context_, std::nullopt, [&](Ucp& ucp, EndpointEvents& events) {
        return ucp.accept(listener_, answer(request), events);
    });
}

void RawListener::reject(RawRequest& request) noexcept {
    if (request.linked()) context_->ucp().reject(listener_, answer(request));
}

void RawListener::stop() noexcept {
    if (listener_ == nullptr) return;
    unlink();
    while (!unanswered_.empty()) reject(unanswered_.front());
    context_->ucp().stop_listening(std::exchange(listener_, nullptr));
    untaken_.discard(listener_stopped());
}

void RawListener::on_handle_dropped() noexcept {
    stop();
    keeps_context_open_ = {};
}

}  // namespace belay::detail::ucx

namespace belay::ucx {

using detail::ucx::find_state;
using detail::ucx::RawListener;
using detail::ucx::RawRequest;

Operation<ConnectionRequest> Listener::next_request() {
    return detail::ucx::attempt<RawListener>(*this, [](RawListener& raw) { return raw.next_request(); });
}

std::string Listener::address() const {
    const auto* raw = find_state<RawListener>(*this);
    return raw != nullptr ? raw->address() : std::string();
}

std::string ConnectionRequest::peer_address() const {
    const auto* request = find_state<RawRequest>(*this);
    return request != nullptr ? request->client.to_string() : std::string();
}

Endpoint ConnectionRequest::accept() {
    auto& request = detail::ucx::state_of<RawRequest>(*this);
    return request.listener->accept(request);
}

void ConnectionRequest::reject() noexcept {
    if (auto* request = find_state<RawRequest>(*this)) request->listener->reject(*request);
}

}  // namespace belay::ucx
