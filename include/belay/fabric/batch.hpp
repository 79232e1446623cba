#pragma once

#include <belay/detail/fabric_job.hpp>
#include <belay/fabric/request.hpp>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace belay::fabric {

template <class Context>
class Transfer;
template <class Context>
class Collector;

/// Completions that were ready together, oldest first.
template <class Context>
class Batch : detail::Immovable {
public:
    /// How many are left.
    std::size_t size() const noexcept { return left_.size(); }

    /// Takes the oldest that is left, if any: `while (auto done = batch.next())`.
    std::optional<Completion<Context>> next() {
        if (left_.empty()) return std::nullopt;
        std::optional<Completion<Context>> oldest(std::move(left_.front()));
        left_.pop_front();
        return oldest;
    }

private:
    friend class Collector<Context>;
    Batch() = default;

    std::deque<Completion<Context>> left_;
};

/// A callback that gets completions in batches; see Transfer::deliver_to. It may be copied, and used on any
/// thread and with several services. The callback lives until its last transfer has been delivered.
template <class Context>
class Collector {
public:
    /// Calls to `callback` never overlap: one service's delivery waits for another's. If it throws, or
    /// returns early, it is called again with the rest of its batch. So that delivery always ends, a call
    /// that takes nothing forfeits the oldest completion, and a callback that keeps submitting to a stopped
    /// service is cut off as in Transfer::then.
    /// Errors: invalid_argument if `callback` is empty.
    explicit Collector(std::function<void(Batch<Context>&)> callback) : state_(std::make_shared<State>()) {
        if (!callback) detail::raise(Errc::invalid_argument, "a Collector needs a callback");
        state_->callback = std::move(callback);
    }
    /// Copies share one callback. Moving copies too, so that none is ever empty.
    Collector(const Collector&) noexcept = default;
    Collector& operator=(const Collector&) noexcept = default;

private:
    friend class Transfer<Context>;

    struct State {
        std::function<void(Batch<Context>&)> callback;
        std::mutex mutex;
        std::deque<Completion<Context>> arrived;
        std::uint64_t arrivals = 0, consumed = 0;
        std::condition_variable progress;

        std::thread::id deliverer;  // This thread, if any, is calling back.
        bool left_over = false;     // A completion has arrived whose own thread cannot wait to deliver it.
        bool fed_back = false;      // The callback itself has added to `arrived`.
        int feedback_rounds = 0;    // It has done so for this many batches in a row.
    };

    class Delivery final : public detail::Callback {
    public:
        Delivery(const Collector& collector, std::shared_ptr<detail::JobWith<Context>> job) noexcept
            : state_(collector.state_), job_(std::move(job)) {}

        void run() override {
            Completion<Context> completion = job_->take_completion();
            State& state = *state_;
            const std::lock_guard lock(state.mutex);
            if (state.deliverer == std::this_thread::get_id()) {
                // A callback that submits again whenever a stopped service refuses would never end.
                if (state.feedback_rounds >= max_feedback_rounds) return;
                state.fed_back = true;
            }
            state.arrived.push_back(std::move(completion));
            number_ = ++state.arrivals;
        }

        void flush(detail::ServiceThread& thread) noexcept override {
            State& state = *state_;
            const auto is_consumed = [&] { return state.consumed >= number_; };
            const auto is_idle = [&] { return state.deliverer == std::thread::id(); };
            std::unique_lock lock(state.mutex);
            if (!is_idle() && detail::CollectorCall::active()) {
                state.left_over = true;
                return;
            }
            state.progress.wait(lock, [&] { return is_consumed() || is_idle(); });
            if (!is_consumed()) deliver(lock, thread);
        }

    private:
        static constexpr int max_feedback_rounds = 64;

        void deliver(std::unique_lock<std::mutex>& lock, detail::ServiceThread& thread) noexcept {
            State& state = *state_;
            const detail::CollectorCall call;
            state.deliverer = std::this_thread::get_id();
            do {
                Batch<Context> batch;
                batch.left_.swap(state.arrived);
                const std::uint64_t last = state.arrivals;
                lock.unlock();
                while (batch.size() > 0) offer(batch, thread);
                lock.lock();
                state.consumed = last;
                state.feedback_rounds = std::exchange(state.fed_back, false) ? state.feedback_rounds + 1 : 0;
                state.progress.notify_all();
            } while (std::exchange(state.left_over, false));
            state.deliverer = {};
        }

        void offer(Batch<Context>& batch, detail::ServiceThread& thread) noexcept {
            const std::size_t before = batch.size();
            try {
                state_->callback(batch);
            } catch (...) {
                detail::report_current_exception(thread);
            }
            if (batch.size() == before) batch.left_.pop_front();
        }

        std::shared_ptr<State> state_;
        std::shared_ptr<detail::JobWith<Context>> job_;
        std::uint64_t number_ = 0;  // Arrivals are numbered from 1.
    };

    std::shared_ptr<State> state_;
};

}  // namespace belay::fabric
