#pragma once

#include <belay/operation.hpp>

namespace belay::detail {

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
    struct Wait final : Outcome<T>, ListNode<Wait> {
        Wait(Scheduler& scheduler, bool on_connection)
            : Outcome<T>(&scheduler), on_connection(on_connection) {}
        void on_cancel(Errc why) noexcept override {
            ListNode<Wait>::unlink();
            this->fail(Error(why, Effect::unknown));
        }
        bool uses_connection() const noexcept override { return on_connection; }
        bool on_connection;
    };

    List<Wait> waits_;
};

}  // namespace belay::detail
