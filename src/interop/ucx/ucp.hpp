// The calls of UCP that the library makes, through the `ucx` module's second entry.
#pragma once

#include <belay/ucx/context.hpp>

#include "base/bytes.hpp"
#include "base/socket.hpp"
#include "memory/region.hpp"

#include <sys/uio.h>

#include <memory>
#include <optional>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): UCX's own handles point to these.
struct ucp_conn_request;
struct ucp_ep;
struct ucp_listener;
struct ucp_rkey;
// NOLINTEND(readability-identifier-naming)

namespace belay::detail::ucx {

namespace api = belay::ucx;

/// Hears that UCX has finished with a request and its memory, which may be before the call that made the
/// request returns. A request that is unfinished when the UCP worker is destroyed may never be reported.
class BELAY_API Completion {
public:
    /// `error` is null on success.
    virtual void on_complete(const Error* error) noexcept = 0;

protected:
    ~Completion() = default;
};

/// Refers to the data of a message that UCX, or its sender, still has. It must be fetched or dropped once.
struct MessageDescriptor {
    enum class Kind : std::uint8_t { tagged, active };

    Kind kind = Kind::tagged;
    void* handle = nullptr;
    std::size_t size = 0;
};

struct ProbedMessage {
    std::uint64_t tag;
    MessageDescriptor data;
};

/// The spans last only for the call that passes this on.
struct ArrivedMessage {
    std::uint16_t id;
    ConstBytes header;
    ConstBytes eager_data;
    std::optional<MessageDescriptor> rendezvous;
    ucp_ep* sender;
};

/// The operands of an atomic, which must stay in place until it is complete.
struct AtomicWords {
    std::uint64_t operand = 0;  ///< For a compare-and-swap, the expected value.
    std::uint64_t result = 0;   ///< For a compare-and-swap, the desired value until it is complete.
};

class BELAY_API WorkerEvents {
public:
    /// Returns whether it has taken charge of the descriptor of a rendezvous.
    virtual bool on_active_message(const ArrivedMessage& message) noexcept = 0;

protected:
    ~WorkerEvents() = default;
};

class BELAY_API ListenerEvents {
public:
    virtual void on_request(ucp_conn_request* request, const SocketAddress& client) noexcept = 0;

protected:
    ~ListenerEvents() = default;
};

class BELAY_API EndpointEvents {
public:
    virtual void on_failure(const Error& error) noexcept = 0;
    /// The receive that receive_stream() posted has got `size` bytes.
    virtual void on_stream_received(std::size_t size) noexcept = 0;

protected:
    ~EndpointEvents() = default;
};

/// Memory that is registered for peers, until this is destroyed.
struct BELAY_API MappedMemory : Immovable {
    virtual ~MappedMemory() = default;
    std::vector<std::byte> packed_key;
};

/// A UCP worker with a context of its own. Destroying it is the fence for everything that it was given.
class BELAY_API Ucp : Immovable {
public:
    using Segments = std::span<const iovec>;

    virtual ~Ucp() = default;

    /// Returns how much work it did.
    virtual std::size_t progress() noexcept = 0;
    /// Has fd() signal the next work. Returns false if there is work already.
    virtual bool arm() noexcept = 0;
    virtual int fd() const noexcept = 0;
    virtual std::vector<std::byte> address() const = 0;
    virtual std::size_t max_am_header() const noexcept = 0;
    /// Whether an endpoint survives an atomic, unless its ErrorHandling is `none`, when it always does.
    virtual bool has_atomics_with_error_handling() const noexcept = 0;

    // Connections.

    /// Gives `address` the real port.
    virtual ucp_listener* listen(SocketAddress& address, ListenerEvents& events) = 0;
    virtual void stop_listening(ucp_listener* listener) noexcept = 0;
    /// Uses up `request`, even if it throws.
    virtual ucp_ep* accept(ucp_listener* listener, ucp_conn_request* request, EndpointEvents& events) = 0;
    virtual void reject(ucp_listener* listener, ucp_conn_request* request) noexcept = 0;
    virtual ucp_ep* connect(const SocketAddress& listener, api::ErrorHandling errors,
                            EndpointEvents& events) = 0;
    virtual ucp_ep* connect(ConstBytes worker_address, api::ErrorHandling errors, EndpointEvents& events) = 0;
    /// Unless the endpoint has failed, no rendezvous, get or atomic may be unfinished on it.
    virtual void close(ucp_ep* endpoint, Completion& done) noexcept = 0;
    /// Closes by force. Returns false, and leaves the endpoint open, if that has no error handling.
    /// It makes progress, so it must not be called from a callback.
    virtual bool try_abort(ucp_ep* endpoint, Completion& done) noexcept = 0;

    // Sending. The segments and the header must stay in place until the completion.

    virtual void tag_send(ucp_ep* endpoint, Segments data, Tag tag, Completion& done) noexcept = 0;
    virtual void stream_send(ucp_ep* endpoint, Segments data, Completion& done) noexcept = 0;
    virtual void am_send(ucp_ep* endpoint, std::uint16_t id, ConstBytes header, Segments data,
                         api::AmOptions options, Completion& done) noexcept = 0;

    // Receiving.

    /// Takes the oldest tagged message out of UCX's matching.
    virtual std::optional<ProbedMessage> probe() noexcept = 0;
    virtual void am_register(std::uint16_t id) = 0;
    virtual void fetch(const MessageDescriptor& message, Bytes into, Completion& done) noexcept = 0;
    virtual void drop(const MessageDescriptor& message) noexcept = 0;
    /// Returns how many bytes were there already. If none were, `into` is posted until `events` hears of
    /// some, or the endpoint fails or is closed.
    virtual std::size_t receive_stream(ucp_ep* endpoint, Bytes into, EndpointEvents& events) noexcept = 0;

    // One-sided operations.

    virtual std::unique_ptr<MappedMemory> map(MemoryRange memory) = 0;
    virtual ucp_rkey* unpack_key(ucp_ep* endpoint, ConstBytes packed) = 0;
    virtual void destroy_key(ucp_rkey* key) noexcept = 0;
    /// These two throw if `region`, which `local` is in, cannot be registered.
    virtual void put(ucp_ep* endpoint, Region& region, Bytes local, std::uint64_t address, ucp_rkey* key,
                     Completion& done) = 0;
    virtual void get(ucp_ep* endpoint, Region& region, Bytes local, std::uint64_t address, ucp_rkey* key,
                     Completion& done) = 0;
    /// Without `what`, it compares and swaps.
    virtual void atomic(ucp_ep* endpoint, std::optional<api::Atomic> what, AtomicWords& words,
                        std::uint64_t address, ucp_rkey* key, Completion& done) noexcept = 0;
    virtual void flush(ucp_ep* endpoint, Completion& done) noexcept = 0;
    virtual void flush_worker(Completion& done) noexcept = 0;
};

using UcpEntry = Ucp*(const UcxOptions& options, WorkerEvents& events);

}  // namespace belay::detail::ucx
