#pragma once

#include "base/failure.hpp"
#include "connection/inbox.hpp"
#include "interop/verbs/raw_queue_pair.hpp"
#include "memory/claim.hpp"

#include <list>

namespace belay::detail::verbs {

/// A raw connection's posted buffers, and what has arrived in them. No operation owns a buffer, since a
/// device cannot give one back: that is what lets a receive be cancelled without losing a message.
class Receives : Immovable {
public:
    Receives(Loop& loop, RefCounted& owner) : loop_(loop), arrived_(loop, owner, nullptr) {}

    void post(const Buffer& buffer, RawQueuePair& queue_pair) {
        const RawQueuePair::Limits& limits = queue_pair.limits;
        if (const Error* error = refusal(buffer, true)) error->raise();
        if (posted_.size() >= limits.receives) {
            raise(Errc::queue_full, "{} receives are posted: see Options::verbs.receive_queue_depth",
                  posted_.size());
        }
        const Bytes memory = host_bytes(buffer).first(std::min(buffer.size(), limits.message_size));
        // Nothing may throw once the device has the buffer.
        Claims claim(1);
        claim.front().hold(buffer, true);
        claim.front().abandon();
        queue_pair.post_receive({&region_of(buffer), memory});
        posted_.splice(posted_.end(), claim);
    }

    Operation<api::Received> take() { return arrived_.take(); }

    void on_receive_completed(std::size_t size, api::Immediate immediate, bool is_write) {
        Buffer buffer = posted_.front().release();
        posted_.pop_front();
        arrived_.push({std::move(buffer), size, immediate, is_write});
    }

    /// Releases the posted buffers if the queue pair is `fenced`. What has arrived can still be taken.
    void finish(const Error& error, bool fenced) noexcept {
        for (; fenced && !posted_.empty(); posted_.pop_front()) loop_.discard(posted_.front().release());
        arrived_.finish(error);
    }

private:
    using Claims = std::list<Claim, RecyclingAllocator<Claim>>;

    Loop& loop_;
    Claims posted_;
    Inbox<api::Received> arrived_;
};

}  // namespace belay::detail::verbs
