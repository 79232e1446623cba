#pragma once

#include "drivers/verbs/send_queue.hpp"
#include "drivers/verbs/slots.hpp"

namespace belay::detail::verbs {

/// A word at each end, which the other reads after a write. A device may answer an empty read by itself. This
/// one has to cross the bus behind the write, so no frame through another device can overtake the write
/// afterwards.
class FlushWord {
public:
    /// It follows the endpoints in a proposal or an answer.
    struct Place {
        std::uint64_t address;
        std::uint32_t rkey, unused = 0;
    };

    explicit FlushWord(const Device& device) : memory_(device, size, IBV_ACCESS_REMOTE_READ) {}

    Place own() const noexcept { return {word().addr, memory_.remote_key()}; }
    void add_read(SendQueue& queue, void* context) const noexcept {
        queue.add(IBV_WR_RDMA_READ, word(), {context}).wr.rdma = {peers.address, peers.rkey};
    }

    Place peers{};

private:
    static constexpr std::size_t size = sizeof(std::uint64_t);

    ibv_sge word() const noexcept { return scatter_entry(memory_.bytes().first(size), memory_.key()); }

    PinnedMemory memory_;
};

}  // namespace belay::detail::verbs
