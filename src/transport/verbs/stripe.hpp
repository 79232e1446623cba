#pragma once

#include "drivers/verbs/monitor.hpp"
#include "transport/verbs/window_queue.hpp"

namespace belay::detail::verbs {

class VerbsLink;

/// A further queue pair of a connection, which carries only large reads and writes.
class Stripe final : CompletionSink, Immovable {
public:
    explicit Stripe(VerbsLink& link);
    ~Stripe();

    /// Rings the doorbell for all that has been added, and for the windows that wait.
    void post() noexcept;

    QueuePair queue_pair;
    SendQueue send_queue;
    WindowQueue windows;
    FailureWatch failure_watch;

private:
    void on_completion(const ibv_wc& completion) override;

    VerbsLink& link_;
};

}  // namespace belay::detail::verbs
