#pragma once

#include <belay/detail/ref.hpp>
#include <belay/duration.hpp>
#include <belay/error.hpp>

#include "base/bytes.hpp"
#include "base/socket.hpp"
#include "interop/verbs/module.hpp"

#include <functional>

struct ibv_qp_attr;  // NOLINT(readability-identifier-naming): the name is libibverbs'

namespace belay::detail::verbs {

/// What a request or its acceptance says about our queue pair.
struct Terms {
    std::uint32_t queue_pair;
    std::uint8_t reads_sent, reads_accepted, retry_count, rnr_retry_count;
};

/// An identifier of librdmacm's: a listener, or one end of a connection. It only negotiates; the queue pair
/// is ours. No call waits for the network, and each throws, with the reason, if it fails.
class BELAY_API Rendezvous : Pinned {
public:
    struct News {
        enum Kind {
            resolved,     ///< The device and the route are known.
            requested,    ///< At a listener.
            accepted,     ///< By the peer. Connect the queue pair, and confirm().
            established,  ///< The peer has confirmed our accept().
            ended,
        };

        Kind kind;
        std::unique_ptr<Rendezvous> request{};
        Error error{};
    };

    virtual ~Rendezvous() = default;
    /// `on_news` is called from the loop. It may stop this, but not destroy it.
    virtual void start(std::function<void(News)> on_news) = 0;
    /// Disconnects, rejects or withdraws, whichever applies. Only the addresses and private data remain.
    virtual void stop() noexcept = 0;

    virtual void listen(const SocketAddress& local, std::size_t backlog) = 0;
    /// Before resolve(). The request then names it, so the peer's packets have it too.
    virtual void set_traffic_class(std::uint8_t traffic_class) = 0;
    /// `local` may be null.
    virtual void resolve(const SocketAddress* local, const SocketAddress& peer, Duration limit) = 0;
    virtual void connect(const Terms& terms, ConstBytes private_data) = 0;
    virtual void confirm() = 0;
    virtual void accept(const Terms& terms, ConstBytes private_data) = 0;
    virtual void reject(ConstBytes private_data) noexcept = 0;

    virtual const SocketAddress& local() const noexcept = 0;
    virtual const SocketAddress& peer() const noexcept = 0;
    virtual ConstBytes private_data() const noexcept = 0;
    // From when it is resolved or requested.
    virtual std::string device() const = 0;
    virtual unsigned port() const noexcept = 0;
    /// From when it is accepted or requested: what QueuePair::connect() takes.
    virtual void describe_path(ibv_qp_attr& path) const = 0;
};

}  // namespace belay::detail::verbs
