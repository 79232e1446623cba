#pragma once

#include <belay/detail/ref.hpp>

#include "base/fork.hpp"
#include "base/socket.hpp"

#include <map>
#include <string>

namespace belay::detail {

/// A listener on a wildcard or a name publishes just one of its addresses. Another listener that is given
/// that address, to share the port, has to be bound as the first is, or the kernel would not share clients
/// out. So the process remembers the first one's host for as long as this object exists.
class PublishedHost : Immovable {
public:
    PublishedHost(const SocketAddress& published, const std::string& host);
    ~PublishedHost();

    /// Returns `host` itself, unless a listener has published it with this port.
    static std::string behind(const std::string& host, std::uint16_t port);

private:
    using Map = std::multimap<std::pair<std::string, std::uint16_t>, std::string>;
    struct Table;

    Map::iterator entry_;
    ForkGuard fork_guard_;
};

}  // namespace belay::detail
