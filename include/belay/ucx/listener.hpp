#pragma once

#include <belay/ucx/endpoint.hpp>

#include <string>

namespace belay::ucx {

/// A client that waits for an answer. Destroying the request rejects it, unless it has been answered.
class BELAY_API ConnectionRequest {
public:
    /// An empty handle. Listener::next_request gives the others.
    ConnectionRequest() noexcept = default;
    /// Leaves the other handle empty.
    ConnectionRequest(ConnectionRequest&&) noexcept = default;
    /// Rejects the request that this was.
    ConnectionRequest& operator=(ConnectionRequest&&) noexcept = default;
    /// Calls reject().
    ~ConnectionRequest() = default;
    /// False for an empty handle. It stays true after the answer.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// The client's "HOST:PORT". Empty for an empty handle.
    std::string peer_address() const;
    /// Gives an endpoint that can be used at once. It has the ErrorHandling that the client chose.
    /// Errors: refused if the client has gone, or the context's devices do not reach it; out_of_memory;
    /// closed if the listener has stopped; invalid_argument if the request has been answered.
    [[nodiscard]] Endpoint accept();
    /// Turns the client away, unless the request has been answered.
    void reject() noexcept;

private:
    friend struct detail::Internals;
    explicit ConnectionRequest(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

/// Takes requests at a socket address. It keeps its context open.
class BELAY_API Listener {
public:
    /// An empty handle. Context::listen gives the others.
    Listener() noexcept = default;
    /// Leaves the other handle empty.
    Listener(Listener&&) noexcept = default;
    /// Stops the listener that this was.
    Listener& operator=(Listener&&) noexcept = default;
    /// Frees the port, and rejects every request that has no answer yet. Accepted endpoints live on.
    ~Listener() = default;
    /// False for an empty handle. It stays true after the listener has stopped.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// The oldest request. Clients are rejected while Options::max_handshakes of them have no answer.
    /// Cancelling: loses nothing.
    /// Errors: closed; invalid_argument for an empty handle.
    Operation<ConnectionRequest> next_request();
    /// "HOST:PORT", with the real port. Empty for an empty handle.
    std::string address() const;

private:
    friend struct detail::Internals;
    explicit Listener(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay::ucx
