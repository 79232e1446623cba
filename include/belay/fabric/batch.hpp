#pragma once

#include <belay/detail/fabric_job.hpp>
#include <belay/fabric/request.hpp>

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

namespace belay::fabric {

template <class Context>
class Transfer;
template <class Context>
class Collector;

/// Completions that were ready together, oldest first.
template <class Context>
class Batch : detail::Pinned {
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
    /// Calls to `callback` never overlap. If it throws, or returns early, it is called again with the rest of
    /// its batch. A call that takes nothing forfeits the oldest completion, so that delivery always ends.
    /// Errors: invalid_argument if `callback` is empty.
    explicit Collector(std::function<void(Batch<Context>&)> callback) : state_(std::make_shared<State>()) {
        if (!callback) detail::raise(Errc::invalid_argument, "a Collector needs a callback");
        state_->callback = std::move(callback);
    }
    // Moving copies, so that none is ever empty.
    Collector(const Collector&) noexcept = default;
    Collector& operator=(const Collector&) noexcept = default;

private:
    friend class Transfer<Context>;

    struct State {
        std::function<void(Batch<Context>&)> callback;
        std::mutex mutex;
        std::deque<Completion<Context>> arrived;
        bool delivering = false;
    };

    class Delivery final : public detail::Errand {
    public:
        Delivery(const Collector& collector, std::shared_ptr<detail::JobWith<Context>> job) noexcept
            : state_(collector.state_), job_(std::move(job)) {}

        void run() override {
            Completion<Context> completion = job_->take_completion();
            const std::lock_guard lock(state_->mutex);
            state_->arrived.push_back(std::move(completion));
        }

        void flush(detail::Courier& courier) noexcept override {
            std::unique_lock lock(state_->mutex);
            if (std::exchange(state_->delivering, true)) return;
            while (!state_->arrived.empty()) {
                Batch<Context> batch;
                batch.left_.swap(state_->arrived);
                lock.unlock();
                while (batch.size() > 0) offer(batch, courier);
                lock.lock();
            }
            state_->delivering = false;
        }

    private:
        void offer(Batch<Context>& batch, detail::Courier& courier) noexcept {
            const std::size_t before = batch.size();
            try {
                state_->callback(batch);
            } catch (...) {
                detail::report_current_exception(courier);
            }
            if (batch.size() == before) batch.left_.pop_front();
        }

        std::shared_ptr<State> state_;
        std::shared_ptr<detail::JobWith<Context>> job_;
    };

    std::shared_ptr<State> state_;
};

}  // namespace belay::fabric
