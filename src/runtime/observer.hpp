#pragma once

#include <belay/operation.hpp>

namespace belay::detail {

/// Has the loop call on_ready() when an operation is ready. Unlike then(), it does not take the operation.
class Observer : Waiter {
protected:
    Observer() = default;
    ~Observer() { stop_observing(); }

    template <class T>
    void observe(Operation<T>& operation) {
        stop_observing();
        observed_ = Internals::state(operation);
        observed_->wake(*this);
    }
    void stop_observing() noexcept {
        if (!observed_) return;
        observed_->forget(*this);
        unlink();
        observed_ = {};
    }

private:
    virtual void on_ready() = 0;

    void run() final {
        stop_observing();
        on_ready();
    }

    Ref<OperationState> observed_;
};

}  // namespace belay::detail
