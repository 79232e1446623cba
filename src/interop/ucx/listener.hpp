#pragma once

#include "interop/ucx/raw_context.hpp"

namespace belay::detail::ucx {

class RawRequest;

/// The state behind a Listener.
class RawListener final : public RefCounted, public ListNode<RawListener>, ListenerEvents {
public:
    static constexpr const char* public_name = "ucx::Listener";

    RawListener(RawContext& context, const Address& address);

    Engine& engine() const noexcept { return context_->engine(); }
    std::string address() const { return address_.to_string(); }
    Operation<api::ConnectionRequest> next_request() { return untaken_.take(); }

    api::Endpoint accept(RawRequest& request);
    void reject(RawRequest& request) noexcept;

    void stop() noexcept;
    void on_handle_dropped() noexcept;

private:
    ucp_conn_request* answer(RawRequest& request) noexcept;
    void on_request(ucp_conn_request* request, const SocketAddress& client) noexcept override;

    Ref<RawContext> context_;
    api::Context keeps_context_open_;
    SocketAddress address_;
    ucp_listener* listener_ = nullptr;
    Inbox<api::ConnectionRequest> untaken_{engine(), *this, nullptr};
    List<RawRequest> unanswered_;
    std::size_t unanswered_count_ = 0;
};

/// The state behind a ConnectionRequest. It is in its listener's list until it is answered.
class RawRequest final : public RefCounted, public ListNode<RawRequest> {
public:
    static constexpr const char* public_name = "ucx::ConnectionRequest";

    RawRequest(RawListener& listener, ucp_conn_request* handle, const SocketAddress& client) noexcept
        : listener(&listener), handle(handle), client(client) {}

    Engine& engine() const noexcept { return listener->engine(); }
    void on_handle_dropped() noexcept { listener->reject(*this); }

    const Ref<RawListener> listener;
    ucp_conn_request* const handle;
    const SocketAddress client;
};

}  // namespace belay::detail::ucx
