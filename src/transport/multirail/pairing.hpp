#pragma once

#include "transport/multirail/protocol.hpp"
#include "transport/ports.hpp"

#include <algorithm>
#include <bitset>
#include <optional>

namespace belay::detail::multirail {

/// How long a pair's first probe may take, before another pair is tried.
inline Duration first_probe_time(Duration rail_timeout) noexcept {
    return std::clamp<Duration>(4 * rail_timeout, std::chrono::milliseconds(100), std::chrono::seconds(1));
}

/// Decides which ports to try against each other, as only trying shows which of them are connected.
///
/// There is a rail for each port of the end that has more. The other end's ports are its *partners*, and
/// share the rails as evenly as they can. A rail keeps the first partner that it has reached.
class Pairing {
public:
    Pairing(std::vector<Port> client, std::vector<Port> server);

    std::size_t rails() const noexcept { return rails_.size(); }
    bool is_valid(PortPair pair) const noexcept {
        return pair.client < client_.size() && pair.server < server_.size();
    }
    std::size_t rail_of(PortPair pair) const noexcept {
        return client_has_more() ? pair.client : pair.server;
    }
    const Port& client_port(PortPair pair) const noexcept { return client_[pair.client]; }
    const Port& server_port(PortPair pair) const noexcept { return server_[pair.server]; }

    /// Returns every pair, in the order in which a handshake tries them for the first rail.
    std::vector<PortPair> first_tries() const;
    /// Returns the pair that `rail` has, or would try first.
    PortPair likeliest(std::size_t rail) const noexcept;
    /// Returns the next pair to try. After the last it returns none, and then starts again.
    std::optional<PortPair> next(std::size_t rail) noexcept;
    /// Keeps a pair that works. Returns false if its partner has got its share of rails meanwhile.
    bool settle(PortPair pair) noexcept;
    bool is_settled(std::size_t rail) const noexcept { return rails_[rail].settled; }

private:
    struct Search {
        std::optional<std::size_t> partner;
        bool settled = false;
        std::bitset<max_rails> tried;
    };

    bool client_has_more() const noexcept { return client_.size() >= server_.size(); }
    std::size_t partners() const noexcept { return std::min(client_.size(), server_.size()); }
    std::size_t partner_of(PortPair pair) const noexcept {
        return client_has_more() ? pair.server : pair.client;
    }
    /// How many rails have the partner, or are trying it.
    std::size_t suitors(std::size_t partner) const noexcept;
    PortPair pair_of(std::size_t rail, std::size_t partner) const noexcept;
    /// The smaller, the likelier to work.
    unsigned doubt(PortPair pair) const noexcept;
    /// Equals keep their order.
    std::vector<PortPair> likeliest_first(const std::vector<PortPair>& pairs) const;
    bool has_its_share(std::size_t partner) const noexcept;
    std::optional<std::size_t> best_untried(std::size_t rail) const noexcept;

    std::vector<Port> client_, server_;
    std::vector<Search> rails_;
};

}  // namespace belay::detail::multirail
