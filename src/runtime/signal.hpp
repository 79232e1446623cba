#pragma once

#include <belay/operation.hpp>

namespace belay::detail {

/// An operation that waits in a List<Self>, and that a cancel only takes out of it.
template <class Self, class T = void>
struct ListedWait : Outcome<T>, ListNode<Self> {
    explicit ListedWait(Scheduler& scheduler, bool on_connection) noexcept
        : Outcome<T>(&scheduler), on_connection(on_connection) {}

    void on_cancel(Errc why) noexcept override {
        ListNode<Self>::unlink();
        this->fail(Error(why, Effect::unknown));
    }
    bool uses_connection() const noexcept override { return on_connection; }

    bool on_connection;
};

/// Operations that all wait for the same event. Cancelling one stops only its own wait.
template <class T>
class Signal {
public:
    /// The operation's uses_connection() returns `on_connection`.
    Operation<T> wait(Scheduler& scheduler, bool on_connection = false) {
        auto state = make_ref<Wait>(scheduler, on_connection);
        waits_.push_back(*state);
        return submitted(std::move(state));
    }

    bool awaited() const noexcept { return !waits_.empty(); }

    template <class... Value>
    void succeed(const Value&... value) {
        while (!waits_.empty()) waits_.pop_front().succeed(value...);
    }
    void fail(const Error& error) noexcept {
        while (!waits_.empty()) waits_.pop_front().fail(error);
    }

private:
    struct Wait final : ListedWait<Wait, T> {
        using ListedWait<Wait, T>::ListedWait;
    };

    List<Wait> waits_;
};

}  // namespace belay::detail
