#pragma once

#include "drivers/verbs/slots.hpp"

namespace belay::detail::verbs {

/// The slots that one connection sends from. It owns one, so that no other can starve it, and borrows more
/// only while they are in flight.
class SendSlots : Immovable {
public:
    static constexpr std::size_t capacity = 16;

    SendSlots(const Device& device, SlotPool& shared, std::size_t most)
        : shared_(shared), most_(std::min(most, capacity)), memory_(device, Slot::size) {}

    std::size_t most() const noexcept { return most_; }
    bool has_spare() const noexcept { return spare_ != nullptr; }
    /// Whether the slots in flight should be asked for back, by a completion.
    bool wants_completion() const noexcept {
        return spare_ == nullptr || opened_ % std::max<std::size_t>(most_ / 2, 1) == 0 || shared_.is_low();
    }

    /// Call it only while has_spare().
    Slot& open() noexcept {
        Slot& slot = *(in_flight_[opened_++ % capacity] = spare_);
        spare_ = opened_ - retired_ < most_ ? shared_.take() : nullptr;
        return slot;
    }
    void retire_oldest() noexcept {
        Slot* slot = in_flight_[retired_++ % capacity];
        if (slot == &own_ || spare_ == nullptr) std::swap(slot, spare_);
        if (slot != nullptr) shared_.give_back(*slot);
    }
    /// Call it once the queue pair is gone.
    void retire_all() noexcept {
        while (retired_ != opened_) retire_oldest();
    }

private:
    SlotPool& shared_;
    std::size_t most_;
    PinnedMemory memory_;
    Slot own_{memory_.bytes().data(), memory_.key()};
    Slot* spare_ = &own_;
    std::array<Slot*, capacity> in_flight_{};
    std::size_t opened_ = 0, retired_ = 0;
};

}  // namespace belay::detail::verbs
