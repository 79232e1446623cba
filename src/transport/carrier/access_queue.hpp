#pragma once

#include "transport/carrier/carrier.hpp"

namespace belay::detail {

/// Native requests on a carrier that may perform and complete them in any order. They finish in order here,
/// and a write waits while an earlier one to the same bytes is out, as that may yet be abandoned.
class AccessQueue : Pinned {
public:
    static constexpr std::size_t most_extents = Staging::most_accesses / 4;
    /// Enough to fill a fast link. Any more would only delay a cancel, or the answer to a recall.
    static constexpr std::size_t most_bytes = 2 * mebibyte;

    explicit AccessQueue(Carrier& carrier) noexcept : carrier_(carrier) {}

    bool has_room() const noexcept {
        return added_ - retired_ + most_extents <= entries_.size() && bytes_ < most_bytes;
    }
    void add(const NativeRequest& request) noexcept;
    void flush() noexcept;
    /// Whether the library has turned an access down, for now.
    bool stuck() const noexcept { return stuck_; }

    /// The address of the window that the oldest unfinished request is for.
    std::optional<std::uint64_t> oldest_target() noexcept {
        return retired_ < added_ ? std::optional(entry(retired_).access.target->address) : std::nullopt;
    }

    void on_accessed(std::size_t index) noexcept { entries_[index].done = true; }
    /// Takes the oldest request if it has finished, and gives an atomic's previous value.
    std::optional<std::uint64_t> take_finished() noexcept;

private:
    struct Entry {
        CarrierAccess access;
        std::uint64_t request_start;  // the number of its request's first entry
        bool done;
    };

    Entry& entry(std::uint64_t number) noexcept { return entries_[number % entries_.size()]; }
    bool could_overtake(const Entry& next) noexcept;

    Carrier& carrier_;
    std::array<Entry, Staging::most_accesses> entries_{};
    std::uint64_t retired_ = 0;
    std::uint64_t started_ = 0;
    std::uint64_t added_ = 0;
    std::size_t bytes_ = 0;
    bool stuck_ = false;
};

}  // namespace belay::detail
