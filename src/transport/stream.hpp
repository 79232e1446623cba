#pragma once

#include <belay/task.hpp>

#include "runtime/loop.hpp"
#include "transport/socket.hpp"

namespace belay::detail {

/// A TCP socket while it carries a handshake.
class Stream : Pinned {
public:
    Stream(Loop& loop, Descriptor socket) noexcept;

    /// Throws `refused` if nobody can be reached there.
    static Task<Descriptor> connect(Loop& loop, SocketAddress address);

    /// Reads at least one byte and never more than asked for, or none at the end of the stream.
    Task<std::size_t> read_some(Bytes bytes);
    /// A peer that has gone shows on the next read.
    Task<> write(ConstBytes bytes);

    const SocketAddress& local() const noexcept { return local_; }
    const SocketAddress& peer() const noexcept { return peer_; }
    Descriptor release() noexcept { return std::move(socket_); }

private:
    Loop& loop_;
    Descriptor socket_;
    SocketAddress local_;
    SocketAddress peer_;
};

}  // namespace belay::detail
