#pragma once

#include "base/failure.hpp"
#include "connection/host.hpp"
#include "connection/inbox.hpp"
#include "interop/verbs/raw_queue_pair.hpp"
#include "memory/claim.hpp"

#include <list>

namespace belay::detail::verbs {

/// A raw connection's posted buffers, and what has arrived in them. No operation owns a buffer, since a
/// device cannot give one back: that is what lets a receive be cancelled without losing a message.
class Receives : Immovable {
public:
    Receives(Host& host, RefCounted& owner) : host_(host), arrived_(host, owner, nullptr) {}

    void post(const Buffer& buffer, RawQueuePair& queue_pair) {
        const RawQueuePair::Limits& limits = queue_pair.limits;
        if (const Error* error = host_refusal(buffer, true)) error->raise();
        if (posted_.size() >= limits.receives) {
            raise(Errc::queue_full, "{} receives are posted: see Options::verbs.receive_queue_depth",
                  posted_.size());
        }
        const Bytes memory = host_bytes(buffer).first(std::min(buffer.size(), limits.message_size));
        // Nothing may throw once the device has the buffer.
        PostedList entry(1);
        Posted& posted = entry.front();
        posted.claim.hold(buffer, true);
        posted.claim.abandon();
        try {
            queue_pair.post_receive({&region_of(buffer), memory});
        } catch (const Exception& exception) {
            if (exception.code() != Errc::unsupported) throw;
            posted.stand_in = host_.pool().allocate(memory.size(), Pool::Fill::anything);
            queue_pair.post_receive({&region_of(posted.stand_in), host_bytes(posted.stand_in)});
        }
        posted_.splice(posted_.end(), entry);
    }

    Operation<api::Received> take() { return arrived_.take(); }

    void on_receive_completed(std::size_t size, api::Immediate immediate, bool is_write) {
        Buffer buffer = posted_.front().claim.release();
        if (const Buffer& stand_in = posted_.front().stand_in; stand_in && !is_write)
            std::memcpy(host_bytes(buffer).data(), host_bytes(stand_in).data(), size);
        posted_.pop_front();
        arrived_.push({std::move(buffer), size, immediate, is_write});
    }

    /// Releases the posted buffers if the queue pair is `fenced`. What has arrived can still be taken.
    void finish(const Error& error, bool fenced) noexcept {
        for (; fenced && !posted_.empty(); posted_.pop_front())
            host_.discard(posted_.front().claim.release());
        arrived_.finish(error);
    }

private:
    struct Posted {
        Claim claim;
        Buffer stand_in;  ///< The device has this instead, if it cannot pin the memory of the claim.
    };
    using PostedList = std::list<Posted, RecyclingAllocator<Posted>>;

    Host& host_;
    PostedList posted_;
    Inbox<api::Received> arrived_;
};

}  // namespace belay::detail::verbs
