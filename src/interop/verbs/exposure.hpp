#pragma once

#include "interop/verbs/raw_queue_pair.hpp"
#include "memory/claim.hpp"
#include "runtime/handle.hpp"
#include "worker/raw_use.hpp"

namespace belay::detail::verbs {

/// The state behind a raw connection's Exposure. It is in its connection's list until it is withdrawn.
class ExposedMemory final : public RefCounted, public ListNode<ExposedMemory> {
public:
    ExposedMemory(Loop& loop, RawQueuePair& queue_pair, Buffer memory, Access access);

    api::RemoteAddress remote() const noexcept { return key_.remote; }
    void withdraw() noexcept;
    void on_handle_dropped() noexcept {
        withdraw();
        loop_->release_owners();
    }

private:
    Ref<Loop> loop_;
    Claim claim_;
    RawQueuePair::Key key_;
};

}  // namespace belay::detail::verbs
