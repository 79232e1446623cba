#pragma once

#include <belay/options.hpp>
#include <belay/ucx/active_message.hpp>
#include <belay/ucx/endpoint.hpp>
#include <belay/ucx/listener.hpp>
#include <belay/ucx/memory.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace belay {
class Worker;
}  // namespace belay

namespace belay::ucx {

/// An endpoint's ucp_err_handling_mode_t. Two workers that connect to each other's address must agree on it.
enum class ErrorHandling {
    peer,  ///< A lost peer fails the endpoint.
    none,  ///< UCX's own default. Work cannot be aborted, and UCX may abort the process on a lost peer.
};

/// A UCP context with one UCP worker, which a Belay worker drives. Tagged and active messages arrive here,
/// from all of its endpoints. It closes, within Options::linger, once no handle of it is left, and none of
/// its listeners, endpoints or exposures.
///
/// Calls that return an Operation fail through it, and the others throw. Besides the errors listed, that can
/// be with `closed` or, given an empty handle, with `invalid_argument`.
class BELAY_API Context {
public:
    /// An empty handle. open() gives the others, and copies share one.
    Context() noexcept = default;
    /// False for an empty handle. It stays true after the context has closed.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// Listens at "HOST:PORT". Port 0 takes a free one.
    /// Errors: invalid_argument; refused if the address cannot be bound.
    [[nodiscard]] Listener listen(std::string_view address);
    /// Connects to the listener at "HOST:PORT", and waits for it to accept.
    /// Cancelling: withdraws the request.
    /// Errors: invalid_argument, refused, out_of_memory; timed_out after Options::handshake_timeout.
    Operation<Endpoint> connect(std::string_view address, ErrorHandling errors = ErrorHandling::peer);
    /// The UCP worker's address, which a peer passes to ucp_ep_create, or to connect_to().
    std::vector<std::byte> worker_address() const;
    /// Gives an endpoint to a UCP worker, without waiting for it. UCX trusts the bytes of `worker_address`,
    /// and may crash on false ones.
    /// Errors: refused if no device reaches it; out_of_memory; invalid_argument if it has no bytes.
    [[nodiscard]] Endpoint connect_to(std::span<const std::byte> worker_address,
                                      ErrorHandling errors = ErrorHandling::peer);

    /// The oldest message from any endpoint whose tag matches, in memory of the worker's pool. It goes on
    /// waiting when an endpoint ends: see Endpoint::ended().
    /// Cancelling: loses nothing, and the message keeps its place in the order.
    /// Errors: too_large beyond Options::max_message_size, which drops the message; out_of_memory; peer_lost
    /// if the endpoint ended before all of the message had come.
    Operation<Message> tag_receive(TagFilter filter);
    /// The same, at the start of `into`, to which the Message then refers. Leave `into` alone until you have
    /// taken the result or destroyed the operation.
    /// Cancelling: loses nothing. If the message has begun to arrive, `into` is busy until all of it has.
    /// Errors: too_large, which leaves the message for another receive; peer_lost, buffer_busy,
    /// access_denied.
    Operation<Message> tag_receive(const Buffer& into, TagFilter filter);

    /// Keeps the active messages with this `id` from now on. UCX drops those of any other, so call this
    /// before a peer may send. Calling it again does nothing.
    void am_register(std::uint16_t id);
    /// The oldest active message with this `id`, from any endpoint.
    /// Cancelling: loses nothing.
    /// Errors: invalid_argument unless `id` is registered.
    Operation<ActiveMessage> am_receive(std::uint16_t id);
    /// The size of the largest header that Endpoint::am_send takes.
    std::size_t max_am_header() const;

    /// Registers `memory` for any peer that has its key to read and write. UCX has no read-only access.
    /// Errors: buffer_busy, access_denied, out_of_memory; invalid_argument if it has no bytes.
    [[nodiscard]] Exposure expose(Buffer memory);
    /// As Endpoint::flush(), for all endpoints at once. UCX passes over those that end meanwhile.
    /// Cancelling: stops only the wait.
    Operation<void> flush();

    /// Stops the listeners, closes each endpoint, and then does what abort() does. Only Endpoint::close()
    /// says whether an endpoint's work got through.
    /// Cancelling: stops only the wait.
    Operation<void> close();
    /// Destroys the UCP worker now, with its endpoints and unread messages. This is UCX's only fence: when it
    /// returns, no peer can touch any buffer, and all are released. The exception is an endpoint with
    /// ErrorHandling::none and unfinished work. UCX cannot destroy that, so the buffers stay busy for good.
    void abort() noexcept;

private:
    friend struct detail::Internals;
    explicit Context(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

/// Starts UCX with the worker's Options::ucx, which blocks for some milliseconds. If those name no devices,
/// UCX takes the ones in UCX_NET_DEVICES, or else all, and listens on each.
/// Errors: unsupported, with the reason; out_of_memory; invalid_argument for a setting that UCX refuses.
[[nodiscard]] BELAY_API Context open(Worker& worker);
/// Opens one with `options` in place of the worker's.
[[nodiscard]] BELAY_API Context open(Worker& worker, const UcxOptions& options);

}  // namespace belay::ucx
