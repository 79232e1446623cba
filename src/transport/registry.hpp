#pragma once

#include "transport/transport.hpp"

#include <array>
#include <map>
#include <string_view>

namespace belay::detail {

/// In the order of preference.
constexpr std::array<std::string_view, 3> automatic_transports{"shm", "verbs", "tcp"};
/// Every scheme that an address may have.
constexpr std::array<std::string_view, 5> transport_names{"shm", "tcp", "verbs", "ucx", "ofi"};

/// A worker's transports, each made on first use.
class TransportRegistry {
public:
    explicit TransportRegistry(Loop& loop) noexcept : loop_(loop) {}

    /// Throws `unsupported`, with the reason, if it cannot be had.
    Transport& get(std::string_view name);
    std::vector<std::function<void(Region&)>> registrars() const;
    void clear() noexcept { transports_.clear(); }

private:
    Loop& loop_;
    std::map<std::string, std::unique_ptr<Transport>, std::less<>> transports_;
};

}  // namespace belay::detail
