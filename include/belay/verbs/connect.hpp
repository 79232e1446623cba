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
    Listener() noexcept = default;
    Listener(Listener&&) noexcept = default;
    Listener& operator=(Listener&& other) noexcept;
    ~Listener();
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// The next request, for Connection::accept() or reject(). If it has failed already, that shows there.
    /// Requests are rejected while Options::max_handshakes of them wait here.
    /// Cancelling: loses nothing.
    /// Errors: closed, device_error.
    Operation<Connection> next();
    /// "HOST:PORT", with the real port.
    std::string address() const;

private:
    friend struct detail::Internals;
    explicit Listener(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

/// `address` is "HOST:PORT", among librdmacm's ports rather than TCP's. Port 0 takes a free one.
/// Errors: invalid_argument, unsupported; refused if the address cannot be bound.
BELAY_API Listener listen(Worker& worker, std::string_view address);

/// Finds the device and the route to "HOST:PORT", for Connection::connect(). `from` is a numeric local host
/// to leave by; if it is empty, the routing table decides.
/// Cancelling: leaves nothing behind.
/// Errors: invalid_argument, unsupported, timed_out; refused if no device leads there.
BELAY_API Operation<Connection> resolve(Worker& worker, std::string_view address, std::string_view from = {});

/// resolve() and Connection::connect() in one.
BELAY_API Operation<Connection> connect(Worker& worker, std::string_view address,
                                        std::span<const std::byte> private_data = {});

/// A queue pair for Connection::connect_to(), on the device, port and GID of the options, or the best there
/// are. It needs no librdmacm. `options` replace the worker's, except for `on_event`.
/// Errors: invalid_argument, unsupported, out_of_memory.
BELAY_API Connection open(Worker& worker);
BELAY_API Connection open(Worker& worker, const VerbsOptions& options);

}  // namespace belay::verbs
