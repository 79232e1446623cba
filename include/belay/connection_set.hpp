#pragma once

#include <belay/connection.hpp>

#include <cstddef>
#include <cstdint>

namespace belay {

class Worker;

/// A message from one connection of a ConnectionSet, or that connection's end.
struct Arrival {
    Connection connection;    ///< For the answer.
    std::uint64_t key;        ///< As given to ConnectionSet::add.
    Result<Message> message;  ///< After a failure, the connection is no longer in the set.
};

/// Receives from many connections. Those that have messages take turns, one message each, and an idle one
/// costs nothing. Messages stay with their connections until they are received, so flow control is as ever.
class BELAY_API ConnectionSet {
public:
    /// An empty set, which belongs to the thread of `worker`.
    explicit ConnectionSet(Worker& worker);
    /// A set that takes only messages whose tag matches, for connections that also carry RPC.
    ConnectionSet(Worker& worker, TagFilter filter);
    ConnectionSet(const ConnectionSet&) = delete;
    ConnectionSet& operator=(const ConnectionSet&) = delete;
    /// Lets go of the connections. A waiting receive() fails with `cancelled`.
    ~ConnectionSet() = default;

    /// Keeps `connection` until it is removed, or until its end has been received.
    /// Errors: invalid_argument for an empty handle, another worker's, or one that is in the set.
    void add(Connection connection, std::uint64_t key = 0);
    /// Returns false if it was not in the set. Its unread messages stay with it.
    bool remove(const Connection& connection);
    /// How many connections it has.
    std::size_t size() const noexcept;

    /// Gives the next message of any connection, or the end of one whose messages have all been taken. With
    /// no connections, it waits for some. A connection's own waiting receives are served first. Cancelling:
    /// loses nothing, even if the operation was ready.
    Operation<Arrival> receive();

private:
    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay
