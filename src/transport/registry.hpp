#pragma once

#include "transport/transport.hpp"

#include <array>
#include <map>
#include <string_view>

namespace belay::detail {

/// In the order of preference.
inline constexpr std::array<std::string_view, 3> automatic_transports{"shm", "verbs", "tcp"};
/// Every scheme that an address may have.
constexpr std::array<std::string_view, 5> transport_names{"shm", "tcp", "verbs", "ucx", "ofi"};

/// A worker's transports, each made on first use.
class TransportRegistry {
public:
    explicit TransportRegistry(Loop& loop) noexcept : loop_(loop) {}

    /// Throws `unsupported`, with the reason, if it cannot be had.
    Transport& get(std::string_view name);
    std::vector<std::function<void(Region&)>> registrars() const;
    /// Those to try, in order, for an address that names none.
    std::span<const std::string_view> automatic() const noexcept { return automatic_; }
    /// Makes this the one choice for such addresses. `name` must last.
    void prefer_only(const std::string_view& name, std::unique_ptr<Transport> transport) {
        transports_.emplace(name, std::move(transport));
        automatic_ = {&name, 1};
    }
    void clear() noexcept { transports_.clear(); }

private:
    Loop& loop_;
    std::span<const std::string_view> automatic_ = automatic_transports;
    std::map<std::string, std::unique_ptr<Transport>, std::less<>> transports_;
};

}  // namespace belay::detail
