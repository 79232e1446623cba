#pragma once

#include "base/mapping.hpp"
#include "drivers/verbs/device.hpp"

namespace belay::detail::verbs {

/// A connection's own registered memory: slots for frames in each direction, and words for atomics' results.
class Slots {
public:
    static constexpr std::size_t slot_size = 16 * kibibyte;

    Slots(const Device& device, std::size_t sends, std::size_t receives, std::size_t words)
        : sends_(sends),
          receives_(receives),
          memory_(Mapping::anonymous(((sends + receives) * slot_size) + (words * sizeof(std::uint64_t)))) {
        if (!memory_) device_failure(device.name(), "get memory for a connection").raise();
        registration_ = device.register_memory(memory_.bytes(), IBV_ACCESS_LOCAL_WRITE);
    }

    std::size_t sends() const noexcept { return sends_; }
    std::size_t receives() const noexcept { return receives_; }

    Bytes send_slot(std::size_t index) const noexcept {
        return memory_.bytes().subspan(index * slot_size, slot_size);
    }
    Bytes receive_slot(std::size_t index) const noexcept { return send_slot(sends_ + index); }
    Bytes word(std::size_t index) const noexcept {
        return memory_.bytes().subspan(((sends_ + receives_) * slot_size) + (index * sizeof(std::uint64_t)),
                                       sizeof(std::uint64_t));
    }

    ibv_sge part(Bytes bytes) const noexcept { return scatter_entry(bytes, registration_->lkey); }

private:
    std::size_t sends_;
    std::size_t receives_;
    Mapping memory_;
    MemoryRegion registration_;
};

}  // namespace belay::detail::verbs
