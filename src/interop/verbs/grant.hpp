#pragma once

#include "interop/verbs/queues.hpp"
#include "memory/claim.hpp"
#include "runtime/loop.hpp"

namespace belay::detail::verbs {

/// The state behind a raw connection's Exposure. It is in its channel's list until it is withdrawn.
class Grant final : public RefCounted, public ListNode<Grant> {
public:
    Grant(Loop& loop, Queues& queues, Buffer memory, Access access);

    Loop& loop() const noexcept { return *loop_; }
    api::RemoteAddress remote() const noexcept { return key_.remote; }
    void withdraw() noexcept;

private:
    Ref<Loop> loop_;
    Claim claim_;
    Queues::Key key_;
};

}  // namespace belay::detail::verbs
