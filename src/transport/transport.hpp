// How the handshake brings up a link. The client proposes, the server answers, and the client completes.
#pragma once

#include "runtime/loop.hpp"
#include "transport/link.hpp"
#include "transport/liveness.hpp"
#include "transport/network.hpp"
#include "transport/ports.hpp"

#include <algorithm>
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

    /// If so, the next three are called on another thread, and must leave the loop alone.
    virtual bool may_block() const noexcept { return false; }
    virtual Blob propose() { return {}; }
    virtual void complete(ConstBytes /*answer*/) {}
    /// By default the server does what the client does, in reverse order.
    virtual Blob answer(ConstBytes proposal) {
        complete(proposal);
        return propose();
    }
    /// Follows propose(). If so, the client goes on to its next transport unless either end named this one.
    virtual bool only_if_named() const noexcept { return false; }
    /// Follows complete() or answer(), on the loop's thread.
    virtual void attach() {}
    /// The client calls this last, to test the path. It returns an empty handle if there is no test.
    /// `filler` is the head of a frame that has no effect, however many zeroes follow it.
    virtual Operation<void> reach_server(ConstBytes /*filler*/) { return {}; }

    /// The link takes over the handshake's stream.
    virtual std::unique_ptr<Link> finish(Stream& stream, Liveness liveness) = 0;
    /// Ends a setup from Ports::begin() instead, if the link is to be one rail of several.
    virtual std::unique_ptr<Link> finish_rail() { return nullptr; }
    /// Says why this transport suits the two ends, for ConnectionInfo::reason.
    virtual std::string reason() const = 0;
};

/// Registers memory with a device, on any thread. It may outlive its transport.
using Registrar = std::function<void(Region&)>;

/// A transport, as one worker has it. A module's may be constructed on another thread.
class BELAY_API Transport : Immovable {
public:
    virtual ~Transport() = default;

    /// `local` is the handshake's address at this end. Throws if the transport cannot be used there.
    virtual std::unique_ptr<LinkSetup> begin(const SocketAddress& local) = 0;
    /// Whether the user has named the devices that connections are to spread over. Throws `invalid_argument`
    /// if one of them does not exist.
    virtual bool has_named_ports() { return false; }
    /// Returns those, or else the one that begin() would use. Null means that the transport has no devices.
    virtual std::unique_ptr<Ports> ports(const SocketAddress& /*local*/) { return nullptr; }
    /// Returns the slow work that the first connection at `local` needs, if any, for another thread to do.
    virtual std::function<void()> opening_at(const SocketAddress& /*local*/) { return {}; }
    /// Throws if it could never serve a listener at `local`, which may be a wildcard.
    virtual void check_listening(const SocketAddress& /*local*/) {}
    /// Adds one for each device that a connection or a listener has used.
    virtual void collect_registrars(std::vector<Registrar>& /*registrars*/) {}
    /// Adds one for each device that a connection might use, which opens the device if need be.
    virtual void collect_likely_registrars(std::vector<Registrar>& /*registrars*/) {}
    /// Returns the version of the library underneath, if that can tell.
    virtual std::string library_version() const { return {}; }
};

/// What a module exports. Its name has the library's version, as none of these interfaces is stable.
using ModuleEntry = Transport*(Loop& loop);

inline void append(Blob& blob, ConstBytes bytes) { std::ranges::copy(bytes, std::back_inserter(blob)); }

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
