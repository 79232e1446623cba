#pragma once

#include "gpu/gpu.hpp"
#include "gpu/gpu_poller.hpp"
#include "memory/storage.hpp"

namespace belay::detail {

/// Waits for the work of the user's that has to come before ours: rule G2.
class Producers final : GpuPoller {
public:
    /// `on_over` is scheduled once they have finished or failed, unless they had by the end of add().
    Producers(Loop& loop, Runnable& on_over) noexcept : GpuPoller(loop), on_over_(on_over) {}

    void add(const Buffer& memory) {
        collect_events(memory, events_);
        if (!check()) start_polling();
    }
    bool finished() const noexcept { return events_.empty(); }
    const std::optional<Error>& failure() const noexcept { return failure_; }
    void stop() noexcept { stop_polling(); }

private:
    // Returns whether there is nothing more to wait for.
    bool check() noexcept try {
        while (!events_.empty() && events_.back()->has_passed()) events_.pop_back();
        return events_.empty();
    } catch (const Exception& exception) {
        failure_ = exception.error();
        loop().schedule(on_over_);
        return true;
    }

    std::size_t poll() override {
        if (!check()) return 0;
        stop_polling();
        loop().schedule(on_over_);
        return 1;
    }

    Runnable& on_over_;
    std::vector<std::shared_ptr<const GpuEvent>> events_;
    std::optional<Error> failure_;
};

}  // namespace belay::detail
