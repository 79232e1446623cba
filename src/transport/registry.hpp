#pragma once

#include "transport/transport.hpp"

#include <array>
#include <map>
#include <string_view>

namespace belay::detail {

/// Every scheme that an address may have.
constexpr std::array<std::string_view, 5> transport_names{"shm", "tcp", "verbs", "ucx", "ofi"};

/// A worker's transports, each made on first use.
class TransportRegistry {
public:
    explicit TransportRegistry(Loop& loop) noexcept : loop_(loop) {}

    /// Throws `unsupported`, with the reason, if it is unavailable.
    Transport& get(std::string_view name);
    /// Whether get() would have to load a module, which takes long. The next two then do it in steps.
    bool needs_loading(std::string_view name) const;
    /// Any thread may call this. It throws as get() does.
    std::unique_ptr<Transport> make(std::string_view name) const;
    /// Keeps an earlier transport of that name, if there is one.
    Transport& add(std::string_view name, std::unique_ptr<Transport> transport);
    std::vector<Registrar> registrars() const;
    /// Returns the transports to try, in order, for an address that names none.
    std::vector<std::string_view> automatic() const;
    /// UCX and libfabric believe what a peer tells them, so any client may ask only for the automatic ones.
    bool open_to_strangers(std::string_view name) const;
    /// Makes this the only automatic transport.
    void prefer_only(std::string_view name, std::unique_ptr<Transport> transport) {
        only_ = transports_.emplace(name, std::move(transport)).first->first;
    }
    void clear() noexcept { transports_.clear(); }

private:
    Loop& loop_;
    std::string_view only_;
    std::map<std::string, std::unique_ptr<Transport>, std::less<>> transports_;
};

}  // namespace belay::detail
