#pragma once

#include <belay/detail/export.hpp>

#include <memory>
#include <utility>

namespace belay {

namespace detail {

class Mailbox;
struct Internals;

class BELAY_API Letter {
public:
    virtual ~Letter() = default;
    virtual void open() = 0;
};

template <class Function>
std::unique_ptr<Letter> make_letter(Function function) {
    struct Call final : Letter {
        explicit Call(Function&& call) : call(std::move(call)) {}
        void open() override { call(); }
        Function call;
    };
    return std::make_unique<Call>(std::move(function));
}

BELAY_API bool post(Mailbox& mailbox, std::unique_ptr<Letter> letter);
/// Whether the caller is running inside the loop that `mailbox` belongs to.
BELAY_API bool inside_loop(const Mailbox& mailbox) noexcept;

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
        return state_ && detail::post(*state_, detail::make_letter(std::move(function)));
    }

private:
    friend struct detail::Internals;
    explicit WorkerRef(std::shared_ptr<detail::Mailbox> mailbox) noexcept : state_(std::move(mailbox)) {}

    std::shared_ptr<detail::Mailbox> state_;
};

}  // namespace belay
