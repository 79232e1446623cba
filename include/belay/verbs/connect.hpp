// The ways to a raw connection. All are `unsupported`, with the reason, without a device or its libraries.
#pragma once

#include <belay/verbs/connection.hpp>
#include <belay/verbs/options.hpp>

#include <span>
#include <string>
#include <string_view>

namespace belay {
class Worker;
}  // namespace belay

namespace belay::verbs {

/// Takes requests through librdmacm. Destroying it frees the port, and rejects those that were not taken.
class BELAY_API Listener {
public:
    /// An empty handle. listen() gives the others.
    Listener() noexcept = default;
    /// Leaves the other handle empty.
    Listener(Listener&&) noexcept = default;
    /// Stops the listener that this was.
    Listener& operator=(Listener&& other) noexcept;
    /// Waiting calls fail with `closed`. Connections that were taken live on.
    ~Listener();
    /// False for an empty handle. It stays true after the listener has stopped.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// The oldest request, for Connection::accept() or reject(). If it has failed already, that shows there.
    /// Requests are rejected while Options::max_handshakes of them wait here.
    /// Cancelling: loses nothing.
    /// Errors: closed; device_error if its device is removed; invalid_argument for an empty handle.
    Operation<Connection> next_request();
    /// "HOST:PORT", with the real port. Empty for an empty handle.
    std::string address() const;

private:
    friend struct detail::Internals;
    explicit Listener(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

/// Listens at "HOST:PORT", which is among librdmacm's ports rather than TCP's. Port 0 takes a free one.
/// Errors: invalid_argument, unsupported; refused if the address cannot be bound.
[[nodiscard]] BELAY_API Listener listen(Worker& worker, std::string_view address);

/// Finds the device and the route to "HOST:PORT", for Connection::connect(). The peer hears nothing yet.
/// `from` is a numeric local host to leave by; if it is empty, the routing table decides.
/// Cancelling: leaves nothing behind.
/// Errors: invalid_argument, unsupported, timed_out; refused if no device leads there.
BELAY_API Operation<Connection> resolve(Worker& worker, std::string_view address, std::string_view from = {});

/// resolve() and Connection::connect() in one. `private_data` is copied before the call returns.
/// Cancelling: withdraws the request.
/// Errors: those of the two.
BELAY_API Operation<Connection> connect(Worker& worker, std::string_view address,
                                        std::span<const std::byte> private_data = {});

/// A queue pair for Connection::connect_to(), on the device, port and GID of the worker's options, or the
/// best there are. It needs no librdmacm.
/// Errors: unsupported, out_of_memory, device_error.
BELAY_API Connection open(Worker& worker);
/// Opens one with `options` in place of the worker's, except for `on_event`.
/// Errors: also invalid_argument, for an option that is out of range.
BELAY_API Connection open(Worker& worker, const VerbsOptions& options);

}  // namespace belay::verbs
