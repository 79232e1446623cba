// The other process of a scenario.
#pragma once

#include "probe.hpp"

#include <belay/belay.hpp>

#include <optional>
#include <string>

namespace belay::bench {

/// What a message's tag asks of it.
namespace request {
constexpr Tag echo{0};
constexpr Tag open{1};       ///< The message is a token.
constexpr Tag fill{2};       ///< Write all of the region that was opened last, and notify.
constexpr Tag forget{3};     ///< Drop every region.
constexpr Tag serve_rpc{4};  ///< From now on, the connection is for calls to "nothing".
}  // namespace request

class Peer {
public:
    /// Returns once it listens, on loopback.
    explicit Peer(std::string_view transport);

    const std::string& address() const noexcept { return address_; }
    pid_t id() const noexcept { return process_->id(); }

private:
    std::optional<Child> process_;
    std::string address_;
};

}  // namespace belay::bench
