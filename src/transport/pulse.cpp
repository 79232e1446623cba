#include "transport/pulse.hpp"

#include "runtime/background.hpp"

#include <condition_variable>
#include <mutex>

namespace belay::detail {

struct Pulse::Drummer {
    void run() noexcept {
        std::unique_lock lock(mutex);
        while (!pulses.empty()) {
            const TimePoint now = Clock::now();
            next_round = never;
            for (Pulse& pulse : pulses) {
                // Beating early lets pulses share a round, which keeps the rounds few.
                if (pulse.due_ - now < pulse.interval_ / 2) {
                    pulse.beat_();
                    pulse.due_ = after(now, pulse.interval_);
                }
                next_round = std::min(next_round, pulse.due_);
            }
            changed.wait_until(lock, TimePoint(next_round));
        }
        running = false;
    }

    std::mutex mutex;
    std::condition_variable changed;
    List<Pulse> pulses;
    TimePoint next_round = never;
    bool running = false;
};

Pulse::Pulse(Duration interval, std::function<void()> beat)
    : interval_(interval), beat_(std::move(beat)), due_(after(Clock::now(), interval)) {
    auto& drummer = process_wide<Drummer>();
    const std::lock_guard lock(drummer.mutex);
    if (!drummer.running) start_thread([&drummer] { drummer.run(); });
    drummer.running = true;
    drummer.pulses.push_back(*this);
    if (due_ < drummer.next_round) drummer.changed.notify_one();
}

Pulse::~Pulse() {
    if (fork_guard_.inherited()) return;
    auto& drummer = process_wide<Drummer>();
    const std::lock_guard lock(drummer.mutex);
    unlink();
    if (drummer.pulses.empty()) drummer.changed.notify_one();
}

}  // namespace belay::detail
