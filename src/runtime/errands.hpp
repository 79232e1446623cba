#pragma once

#include "runtime/loop.hpp"

#include <deque>
#include <list>

namespace belay::detail {

/// Runs the steps of connecting that may block, each on a thread of its own. Unlike a job for offload(), a
/// step may use objects of the loop's thread: what it owns is destroyed there, and the worker waits for it.
class Errands : Immovable {
public:
    explicit Errands(Loop& loop);
    ~Errands();

    /// Cancelling: stops only the wait, if the step has begun.
    Operation<void> run(std::function<void()> step);
    /// Whether steps that can wait should do so, to leave threads for handshakes.
    bool is_crowded() const noexcept;
    /// Blocks until no step runs. Call it once the loop is closed.
    void finish() noexcept;

private:
    struct Errand;

    void start_waiting() noexcept;
    void on_done(std::list<Ref<Errand>>::iterator place) noexcept;

    Loop& loop_;
    std::deque<Ref<Errand>> waiting_;
    std::list<Ref<Errand>> running_;
};

}  // namespace belay::detail
