#pragma once

#include <belay/rpc/client.hpp>

#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace belay {
class Worker;
}  // namespace belay

namespace belay::rpc {

/// A channel's settings.
struct ChannelOptions {
    /// How often a call is tried in all. A failure to connect counts as a try.
    std::size_t max_attempts = 10;
    /// The pause after a first failure. It doubles with each, and is cut by up to half at random, so that the
    /// clients of a server that restarts do not return in step.
    Duration first_backoff = std::chrono::milliseconds(20);
    Duration longest_backoff = std::chrono::seconds(5);  ///< The doubling stops here.
    ClientOptions client{};                              ///< For each connection's Client.
    std::string greeting{};                              ///< As for Worker::connect_with.
};

/// Calls the server at an address, over a connection that it makes when a call needs one. It repeats a call
/// only if the call had no effect, and found the server unreachable, shutting down or overloaded.
class BELAY_API Channel {
public:
    /// An empty handle.
    Channel() noexcept = default;
    /// Does not connect yet. Copies share one connection, which is kept for as long as a copy or a call is.
    /// Errors: invalid_argument for a setting that is out of range.
    Channel(Worker& worker, std::string address, ChannelOptions options = {});
    /// False for an empty handle.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// As Client::call. CallOptions::timeout covers every attempt and pause. Calls may start in any order.
    /// Cancelling: as for Client::call, and with Effect::none between attempts.
    /// Errors: that of the last attempt, which may be one of Worker::connect.
    Operation<Message> call(std::string_view method, Buffer request, CallOptions options = {});
    /// As call(Buffer), with a copy of `request`.
    Operation<Message> call(std::string_view method, std::span<const std::byte> request,
                            CallOptions options = {});
    /// Makes a call with a copy of the text, or with no request.
    Operation<Message> call(std::string_view method, std::string_view request = {},
                            CallOptions options = {}) {
        return call(method, std::as_bytes(std::span(request)), options);
    }

    /// As call(Buffer), for Client::borrow. The regions are of the connection() that the reply came by.
    Operation<Response> borrow(std::string_view method, Buffer request, CallOptions options = {});
    /// As borrow(Buffer), with a copy of `request`.
    Operation<Response> borrow(std::string_view method, std::span<const std::byte> request,
                               CallOptions options = {});
    /// As borrow(Buffer), with a copy of the text, or with no request.
    Operation<Response> borrow(std::string_view method, std::string_view request = {},
                               CallOptions options = {}) {
        return borrow(method, std::as_bytes(std::span(request)), options);
    }

    /// The latest connection, which may have ended. It is empty until there has been one.
    Connection connection() const noexcept;

private:
    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay::rpc
