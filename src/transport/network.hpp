// A Network carries handshakes. It is TCP, unless the worker is simulated.
#pragma once

#include <belay/operation.hpp>
#include <belay/task.hpp>

#include "base/bytes.hpp"
#include "base/socket.hpp"

#include <functional>
#include <memory>

namespace belay::detail {

class Loop;

/// One end of a byte stream. Destroying it hangs up, unless a link has taken it over.
class BELAY_API Stream : Immovable {
public:
    virtual ~Stream() = default;

    /// Reads at least one byte and never more than asked for, or none at the end of the stream.
    virtual Task<std::size_t> read_some(Bytes bytes) = 0;
    /// Reports no error: the next read shows that the peer has gone.
    virtual Task<> write(ConstBytes bytes) = 0;
    /// Whether bytes wait to be read.
    virtual bool has_input() const noexcept = 0;
    /// How long nothing has arrived, counting the time before the stream was accepted.
    virtual Duration silence() const noexcept { return {}; }
    /// These two give no socket for a simulated stream.
    virtual const Descriptor* socket() const noexcept { return nullptr; }
    virtual Descriptor release_socket() noexcept { return {}; }

    const SocketAddress& local() const noexcept { return local_; }
    const SocketAddress& peer() const noexcept { return peer_; }

protected:
    Stream(const SocketAddress& local, const SocketAddress& peer) noexcept : local_(local), peer_(peer) {}

private:
    SocketAddress local_;
    SocketAddress peer_;
};

enum class PortSharing : std::uint8_t {
    none,
    with_later,  ///< The port must be free.
    with_any,
};

class ListeningSocket : Immovable {
public:
    virtual ~ListeningSocket() = default;

    /// The first address that it is bound to, which may be a wildcard.
    virtual SocketAddress local() const = 0;
    /// The addresses to give to clients, with the one that most of them can reach first. It is never empty.
    virtual std::vector<SocketAddress> reachable_at() const { return {local()}; }
    /// How many clients wait to be accepted.
    virtual std::size_t backlog() const noexcept = 0;
    /// Returns null if no client is waiting, or if descriptors have run out.
    virtual std::unique_ptr<Stream> accept() = 0;
    virtual void set_paused(bool paused) noexcept = 0;
};

class Network : Immovable {
public:
    virtual ~Network() = default;

    /// Fails if it finds no address.
    virtual Operation<std::vector<SocketAddress>> look_up(const std::string& host, std::uint16_t port) = 0;
    /// Throws `refused` if nobody can be reached there.
    virtual Task<std::unique_ptr<Stream>> connect(SocketAddress address) = 0;
    /// Listens at every address of `host` that is this host's. Looking up a name may block.
    /// The loop calls `on_pending` for as long as a client is waiting.
    virtual std::unique_ptr<ListeningSocket> listen(const std::string& host, std::uint16_t port,
                                                    PortSharing sharing,
                                                    std::function<void()> on_pending) = 0;
};

std::unique_ptr<Network> make_tcp_network(Loop& loop);

inline Error nobody_listening(const SocketAddress& address) {
    const char* hint =
        address.is_wildcard() ? ", a wildcard that stands for this host and names no other" : "";
    return {Errc::refused, "nobody is listening on " + address.to_string() + hint};
}

}  // namespace belay::detail
