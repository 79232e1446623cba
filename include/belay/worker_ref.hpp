#pragma once

#include <belay/detail/internals.hpp>
#include <belay/detail/operation_state.hpp>

#include <memory>
#include <utility>

namespace belay {

namespace detail {

class Mailbox;

/// Work that any thread hands to a loop through its mailbox. It deletes itself when it has run.
class BELAY_API PostedCall : public Runnable {
public:
    virtual ~PostedCall() = default;
    PostedCall* next = nullptr;
};

BELAY_API bool post(Mailbox& mailbox, PostedCall& call) noexcept;
BELAY_API bool is_open(const Mailbox& mailbox) noexcept;
/// Whether the caller is running inside the loop that `mailbox` belongs to.
BELAY_API bool inside_loop(const Mailbox& mailbox) noexcept;

template <class Function>
bool post_function(Mailbox& mailbox, Function function) {
    struct Call final : PostedCall {
        explicit Call(Function&& function) : function(std::move(function)) {}
        void run() override { std::unique_ptr<Call>(this)->function(); }
        Function function;
    };
    auto* call = new Call(std::move(function));
    if (post(mailbox, *call)) return true;
    delete call;
    return false;
}

}  // namespace detail

/// Reaches a worker from any thread, and may outlive it.
class WorkerRef {
public:
    /// An empty handle. Worker::ref gives the others.
    WorkerRef() noexcept = default;
    /// False for an empty handle. It stays true after the worker is gone.
    explicit operator bool() const noexcept { return state_ != nullptr; }

    /// Has the worker call `function`, which may be move-only, in the order posted.
    /// Returns false, without calling it, if the worker is gone or the handle is empty.
    template <class Function>
    bool post(Function function) const {
        return state_ && detail::post_function(*state_, std::move(function));
    }

private:
    friend struct detail::Internals;
    explicit WorkerRef(std::shared_ptr<detail::Mailbox> mailbox) noexcept : state_(std::move(mailbox)) {}

    std::shared_ptr<detail::Mailbox> state_;
};

}  // namespace belay
