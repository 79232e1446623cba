#pragma once

#include "memory/claim_observer.hpp"

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace belay::detail::sim {

/// Judges every access that a device makes. Memory is the device's to touch only while a hold that was there
/// when the device got the address still lasts. So memory that was released, or fenced, stays forbidden even
/// if new work holds it by now.
class Oracle final : ClaimObserver {
public:
    /// The holds that may vouch for an address, by their numbers.
    struct Ticket {
        std::uint64_t oldest = 0, newest = 0;
    };

    explicit Oracle(std::function<void(std::string)> report) : report_(std::move(report)) {}

    Ticket any_hold() const noexcept { return {0, last_number_}; }
    /// The ticket for a key, which no other lease of the same memory can vouch for.
    Ticket newest_hold() const noexcept { return {last_number_, last_number_}; }

    /// Reports a violation if no hold vouches for the access. `access` is a verb whose subject is "a device".
    bool permits(Ticket ticket, MemoryRange memory, bool writes, std::string_view access);

private:
    struct Hold {
        bool covers(MemoryRange memory) noexcept;

        VirtualAddress base;
        std::vector<Range> parts;
        bool writes;
        std::size_t last_hit = 0;
    };

    void on_hold(const void* holder, VirtualAddress base, std::span<const Range> parts, bool writes) override;
    void on_release(const void* holder) noexcept override;

    std::function<void(std::string)> report_;
    std::map<std::uint64_t, Hold, std::greater<>> holds_;  // The newest comes first.
    std::unordered_map<const void*, std::uint64_t> numbers_;
    std::uint64_t last_number_ = 0;
};

}  // namespace belay::detail::sim
