#pragma once

#include <belay/connection.hpp>
#include <belay/operation.hpp>

#include <string>

namespace belay {

/// How Worker::listen takes its port.
struct ListenOptions {
    bool share_port = false;  ///< Lets several listeners take the port, for one worker per core.
};

/// Takes in connections. Destroying it frees the port and closes those not yet accepted.
class BELAY_API Listener {
public:
    /// An empty handle. Worker::listen gives the others.
    Listener() noexcept = default;
    Listener(Listener&&) noexcept = default;
    /// Stops the listener that this held, as the destructor does.
    Listener& operator=(Listener&& other) noexcept;
    /// A waiting accept() fails with `closed`. Connections that were accepted go on.
    ~Listener();
    /// False for an empty handle.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// The next connection whose handshake succeeded. Those that fail never show here.
    /// Cancelling: loses nothing.
    /// Errors: closed.
    Operation<Connection> accept();
    /// What Worker::connect takes, with the real port.
    std::string address() const;

private:
    friend struct detail::Internals;
    explicit Listener(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay
