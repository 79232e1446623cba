#include "connection/slow_steps.hpp"

#include "runtime/background.hpp"

namespace belay::detail {

namespace {

Result<void> attempt(const std::function<void()>& step) noexcept try {
    step();
    return {};
} catch (...) {
    return Error(std::current_exception());
}

}  // namespace

Operation<void> SlowSteps::run(SlowStep step, const Buffer& memory) {
    const Steps::key_type goal{&region_of(memory), step.goal};
    auto entry = step.goal != nullptr ? running_.find(goal) : running_.end();
    if (entry != running_.end()) return entry->second.done.wait(loop_, true);

    entry = running_.emplace(std::piecewise_construct, std::tuple(goal), std::tuple());
    entry->second.memory = memory;
    Operation<void> done = entry->second.done.wait(loop_, true);
    try {
        run_in_background(
            loop_, [this, entry, worker = loop_.ref(), held = memory, run = step.run]() mutable {
                Result<void> result = attempt(std::exchange(run, nullptr));
                held = {};
                worker.post([this, entry, result = std::move(result)] { finish(entry, result); });
            });
    } catch (const Exception&) {
        finish(entry, attempt(step.run));  // With no thread to be had, the loop has to wait.
    }
    return done;
}

void SlowSteps::finish(Steps::iterator step, const Result<void>& result) noexcept {
    auto& [memory, done] = step->second;
    result ? done.succeed() : done.fail(result.error());
    loop_.discard(std::move(memory));
    running_.erase(step);
}

}  // namespace belay::detail
