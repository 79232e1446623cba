// What a transport provides so that a connection can use several of its devices. The rest is in multirail/.
#pragma once

#include <belay/detail/ref.hpp>
#include <belay/duration.hpp>

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

namespace belay::detail {

class LinkSetup;

constexpr std::size_t max_rails = 32;
constexpr Duration usual_rail_timeout = std::chrono::milliseconds(25);

/// A device's port, as the peer hears of it.
struct Port {
    static Port named(std::string_view name, bool active, std::uint64_t subnet) noexcept {
        Port port{subnet, active ? 1U : 0U, {}};
        name.copy(port.padded_name.data(), port.padded_name.size());
        return port;
    }
    std::string_view name() const noexcept {
        const std::string_view padded(padded_name.data(), padded_name.size());
        return padded.substr(0, padded.find('\0'));
    }

    std::uint64_t subnet;  ///< Two ports with the same are likelier to reach each other.
    std::uint32_t active;
    std::array<char, 52> padded_name;
};

/// The ports that one end of a connection has.
///
/// A link between two of them must copy what it sends, deliver whole frames, and have a rail that can probe,
/// and that leaves every request pending. Once that rail has quiesced, nothing more of the peer's may land
/// through it. All these links must have the same limits.
class BELAY_API Ports : Immovable {
public:
    virtual ~Ports() = default;

    /// Throws if that port of `list` cannot be used now.
    virtual std::unique_ptr<LinkSetup> begin(std::size_t port) = 0;

    std::vector<Port> list;
    Duration rail_timeout = usual_rail_timeout;
};

}  // namespace belay::detail
