#pragma once

#include <belay/detail/ref.hpp>
#include <belay/error.hpp>

#include "drivers/cuda/api.hpp"

#include <string_view>

namespace belay::detail::cuda {

/// Loads and starts the driver on first use. Throws `unsupported`, with the reason, if there is none.
const Api& api();

Error cuda_failure(std::string_view action, Status status);

inline void check(Status status, std::string_view action) {
    if (status != Status::success) cuda_failure(action, status).raise();
}

/// Makes a context current on this thread, and then puts the user's back. Meanwhile our calls do not spoil a
/// graph that another thread is capturing.
class Current : Immovable {
public:
    explicit Current(Context context) noexcept
        : api_(api()), pushed_(api_.cuCtxPushCurrent_v2(context) == Status::success) {
        api_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
    }
    ~Current() {
        api_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
        if (Context popped = nullptr; pushed_) api_.cuCtxPopCurrent_v2(&popped);
    }

    const Api* operator->() const noexcept { return &api_; }

private:
    const Api& api_;
    bool pushed_;
    int capture_mode_ = capture_mode_relaxed;
};

}  // namespace belay::detail::cuda
