// How the handshake brings up a link. The client proposes, the server answers, and the client completes.
#pragma once

#include "runtime/loop.hpp"
#include "transport/link.hpp"
#include "transport/liveness.hpp"
#include "transport/network.hpp"

#include <memory>
#include <string>
#include <vector>

namespace belay::detail {

using Blob = std::vector<std::byte>;

/// One end of a link that is being set up. Each step throws, with the reason, if this transport cannot
/// join the two ends. Destroying it leaves nothing behind.
class BELAY_API LinkSetup : Immovable {
public:
    virtual ~LinkSetup() = default;

    virtual Blob propose() { return {}; }
    virtual void complete(ConstBytes /*answer*/) {}
    /// By default the server does what the client does, in reverse order.
    virtual Blob answer(ConstBytes proposal) {
        complete(proposal);
        return propose();
    }
    /// The client calls this last, to test the path. It returns an empty handle if there is no test.
    virtual Operation<void> reach_server() { return {}; }

    /// The link takes over the handshake's stream.
    virtual std::unique_ptr<Link> finish(Stream& stream, Liveness liveness) = 0;
    /// Says why this transport suits the two ends, for ConnectionInfo::reason.
    virtual std::string reason() const = 0;
};

/// A transport, as one worker has it.
class BELAY_API Transport : Immovable {
public:
    virtual ~Transport() = default;

    /// `local` is the handshake's address at this end. Throws if the transport cannot be used there.
    virtual std::unique_ptr<LinkSetup> begin(const SocketAddress& local) = 0;
    /// Throws if it could never serve a listener at `local`, which may be a wildcard.
    virtual void check_listening(const SocketAddress& /*local*/) {}
    /// Adds a function for each open device that registers memory with it, on any thread.
    virtual void collect_registrars(std::vector<std::function<void(Region&)>>& /*registrars*/) {}
    /// Returns the version of the library underneath, if that can tell.
    virtual std::string library_version() const { return {}; }
};

/// A transport that shares nothing between its links.
template <class Setup>
class StatelessTransport final : public Transport {
public:
    explicit StatelessTransport(Loop& loop) noexcept : loop_(loop) {}
    std::unique_ptr<LinkSetup> begin(const SocketAddress& /*local*/) override {
        return std::make_unique<Setup>(loop_);
    }

private:
    Loop& loop_;
};

/// What a module exports. Its name has the library's version, as none of these interfaces is stable.
using ModuleEntry = Transport*(Loop& loop);

/// These two convert the plain structs that transports exchange.
template <class T>
Blob to_blob(const T& value) {
    const ConstBytes bytes = bytes_of(value);
    return {bytes.begin(), bytes.end()};
}

template <class T>
T from_blob(ConstBytes blob) {
    if (blob.size() < sizeof(T)) raise(Errc::protocol_error, "the peer's handshake message is too short");
    return load_unaligned<T>(blob.data());
}

}  // namespace belay::detail
