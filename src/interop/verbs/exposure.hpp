#pragma once

#include "interop/verbs/handles.hpp"
#include "interop/verbs/raw_queue_pair.hpp"
#include "memory/claim.hpp"

namespace belay::detail::verbs {

/// The state behind a raw connection's Exposure. It is in its connection's list until it is withdrawn.
class ExposedMemory final : public HandleState, public ListNode<ExposedMemory> {
public:
    ExposedMemory(Loop& loop, RawQueuePair& queue_pair, Buffer memory, Access access);

    Loop& loop() const noexcept { return *loop_; }
    api::RemoteAddress remote() const noexcept { return key_.remote; }
    void withdraw() noexcept;

private:
    Ref<Loop> loop_;
    Claim claim_;
    RawQueuePair::Key key_;
};

}  // namespace belay::detail::verbs
