#pragma once

#include "base/socket.hpp"
#include "runtime/loop.hpp"

struct ibv_qp_attr;  // NOLINT(readability-identifier-naming): the name is libibverbs'

namespace belay::detail::verbs {

class CmId;

/// What a connection request or its acceptance says about our queue pair.
struct CmParameters {
    std::uint32_t queue_pair;
    std::uint8_t initiator_depth, responder_resources, retry_count, rnr_retry_count;
};

struct CmEvent {
    enum Kind {
        resolved,     ///< The device and the route are known.
        requested,    ///< A listener has a new `request`.
        accepted,     ///< The peer has accepted. Connect the queue pair, and call confirm().
        established,  ///< The peer has confirmed our accept().
        ended,
    };

    Kind kind;
    std::unique_ptr<CmId> request{};
    Error error{};
};

/// An identifier of librdmacm's connection manager: a listener, or one end of a connection. It does not own
/// the queue pair. No call waits for the network, and each throws if it fails.
class BELAY_API CmId : Immovable {
public:
    virtual ~CmId() = default;
    /// The loop calls `on_event`, which may stop this identifier but must not destroy it.
    virtual void start(std::function<void(CmEvent)> on_event) = 0;
    /// Disconnects, rejects or withdraws, whichever applies. Only the data members stay usable.
    virtual void stop() noexcept = 0;

    virtual void listen(const SocketAddress& address, std::size_t backlog) = 0;
    /// `from` may be null. The request names the options' traffic class, so the peer's packets have it too.
    virtual void resolve(const SocketAddress* from, const SocketAddress& to, const Options& options) = 0;
    virtual void connect(const CmParameters& parameters, ConstBytes private_data) = 0;
    virtual void confirm() = 0;
    virtual void accept(const CmParameters& parameters, ConstBytes private_data) = 0;
    /// Says that the peer has sent a packet, which stands in for a confirmation that was lost.
    virtual void notify() noexcept = 0;
    virtual void reject(ConstBytes private_data) noexcept = 0;

    /// Returns options with only the device and port set. Call it after `resolved` or `requested`.
    virtual VerbsOptions device() const = 0;
    /// Fills in what QueuePair::connect() takes. Call it after `accepted` or `requested`.
    virtual void describe_path(ibv_qp_attr& path) const = 0;

    SocketAddress local, peer;
    std::vector<std::byte> peer_private_data;
};

/// Loads the `rdmacm` module on first use, so that nothing else needs librdmacm. Errors: unsupported.
std::unique_ptr<CmId> make_cm_id(Loop& loop);

}  // namespace belay::detail::verbs
