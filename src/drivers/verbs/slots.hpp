#pragma once

#include "base/mapping.hpp"
#include "drivers/verbs/device.hpp"

#include <deque>
#include <vector>

namespace belay::detail::verbs {

/// Memory of the library's own that a device can reach.
class PinnedMemory {
public:
    PinnedMemory(const Device& device, std::size_t size, unsigned remote_access = 0)
        : memory_(Mapping::anonymous(size)) {
        if (!memory_) device_failure(device.name(), "get memory for a connection").raise();
        registration_ = device.register_memory(memory_.bytes(), IBV_ACCESS_LOCAL_WRITE | remote_access);
    }

    Bytes bytes() const noexcept { return memory_.bytes(); }
    std::uint32_t key() const noexcept { return registration_->lkey; }
    std::uint32_t remote_key() const noexcept { return registration_->rkey; }

private:
    Mapping memory_;
    MemoryRegion registration_;
};

/// Where the results of atomics land: a word for each of a send queue's indices.
class AtomicResults {
public:
    AtomicResults(const Device& device, std::size_t count) : memory_(device, count * word_size) {}

    ibv_sge place(std::size_t index) const noexcept {
        return scatter_entry(memory_.bytes().subspan(index * word_size, word_size), memory_.key());
    }
    std::uint64_t load(std::size_t index) const noexcept {
        return load_unaligned<std::uint64_t>(&memory_.bytes()[index * word_size]);
    }

private:
    static constexpr std::size_t word_size = sizeof(std::uint64_t);

    PinnedMemory memory_;
};

/// Room for the frames of one send or receive.
struct Slot {
    static constexpr std::size_t size = 16 * kibibyte;

    ibv_sge first(std::size_t count) const noexcept { return scatter_entry(Bytes(data, count), key); }

    std::byte* data;
    std::uint32_t key;
    std::uint32_t index = 0;  ///< In its pool.
};

/// Slots that are registered a few at a time, and stay until the pool goes.
class SlotPool : Immovable {
public:
    explicit SlotPool(const Device& device) noexcept : device_(device) {}

    std::size_t size() const noexcept { return slots_.size(); }
    /// Errors: out_of_memory.
    void grow_to(std::size_t count) {
        if (count <= size()) return;
        free_.reserve(count);
        const PinnedMemory& block = blocks_.emplace_back(device_, (count - size()) * Slot::size);
        for (std::byte* next = block.bytes().data(); size() < count; next += Slot::size) {
            slots_.push_back({next, block.key(), static_cast<std::uint32_t>(size())});
            free_.push_back(&slots_.back());
        }
        low_mark_ = count / 4;
    }

    /// Returns null if none is free.
    Slot* take() noexcept {
        if (free_.empty()) return nullptr;
        Slot* const slot = free_.back();
        free_.pop_back();
        return slot;
    }
    void give_back(Slot& slot) noexcept { free_.push_back(&slot); }
    bool is_low() const noexcept { return free_.size() < low_mark_; }

private:
    const Device& device_;
    std::vector<PinnedMemory> blocks_;
    std::deque<Slot> slots_;
    std::vector<Slot*> free_;
    std::size_t low_mark_ = 0;
};

}  // namespace belay::detail::verbs
