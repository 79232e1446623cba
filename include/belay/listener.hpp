#pragma once

#include <belay/connection.hpp>
#include <belay/operation.hpp>
#include <belay/task.hpp>

#include <functional>
#include <string>

namespace belay {

/// How Worker::listen takes its port.
struct ListenOptions {
    bool share_port = false;  ///< Lets several listeners take the port, for one worker per core.
    /// With `share_port`, fails unless the port is free. Set it for the first of a program's listeners, so
    /// that a second copy of the program does not take a share of the clients.
    bool first_on_port = false;
};

/// A client that asks to connect. If there is an Options::secret, it has proved that it holds it.
struct Applicant {
    std::string peer;      ///< Its address, as "HOST:PORT".
    std::string greeting;  ///< What it gave to Worker::connect: any bytes, or none.
};

/// Admits a client with `co_return {}`, or rejects it with an Error, whose cause the client gets as
/// `refused`, or as `unauthorized` if that is its code. The Applicant and the function, with a lambda's
/// captures, outlive the task. The task is destroyed at Options::handshake_timeout. One that throws rejects
/// the client.
using Screen = std::function<Task<Result<void>>(const Applicant&)>;

/// Takes in connections. Destroying it frees the port and closes those not yet accepted.
class BELAY_API Listener {
public:
    /// An empty handle. Worker::listen gives the others.
    Listener() noexcept = default;
    Listener(Listener&&) noexcept = default;
    /// Stops the listener that this held, as the destructor does.
    Listener& operator=(Listener&& other) noexcept = default;
    /// A waiting accept() fails with `closed`. Connections that were accepted go on.
    ~Listener() = default;
    /// False for an empty handle.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// Gives the next connection whose handshake succeeded.
    /// Cancelling: loses nothing.
    /// Errors: closed.
    Operation<Connection> accept();
    /// Has `screen` judge each client from now on, before any transport is set up for it. An empty one admits
    /// all.
    void screen(Screen screen);
    /// The address for Worker::connect, with the real port. For a wildcard or a name, the host is the one
    /// among the listener's addresses that other hosts are most likely to reach.
    std::string address() const;

private:
    friend struct detail::Internals;
    explicit Listener(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay
