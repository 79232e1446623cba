#pragma once

#include "connection/outbox.hpp"
#include "connection/staging/staged_memory.hpp"

namespace belay::detail {

/// Sends staged memory as the payloads of frames. The GPU copies ahead while the link sends.
class Download : Immovable {
public:
    /// Starts copying. The ranges of `source` must last for as long as this is used.
    Download(StagedMemory& memory, Scatter source) noexcept;
    ~Download() { outbox_.reclaim(this); }

    /// How much the next frame can carry. It is zero while the GPU is at work, and after an error.
    std::size_t ready() noexcept;
    /// Call it only while Outbox::ready().
    void send(ConstBytes head, std::size_t size);
    bool all_sent() const noexcept { return parts_.empty() && source_.done(); }
    bool borrowed() const noexcept { return outbox_.borrowed(this); }

private:
    struct Part {
        Pinned unsent;
        Stager::Ticket ticket;
    };

    void copy_ahead() noexcept;

    StagedMemory& memory_;
    Outbox& outbox_;
    Stager& stager_;
    Scatter source_;
    Queue<Part> parts_;
    Gpu::Chunk last_sent_;  // The link may be borrowing from it.
};

}  // namespace belay::detail
