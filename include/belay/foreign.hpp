#pragma once

#include <belay/worker.hpp>

#include <utility>

namespace belay {

/// Lets other threads own an object that belongs to a worker's thread, such as a Connection or a Lease.
/// The handle may be moved to and destroyed on any thread. The object never leaves the worker's: it is
/// destroyed there after the handle is, or by ~Worker if that comes first.
template <class T>
class Foreign {
public:
    /// An empty handle, as is one that was moved from.
    Foreign() noexcept = default;
    /// Takes over `object`, which must belong to `worker`. Call it on the worker's thread.
    Foreign(Worker& worker, T object) : worker_(worker.ref()) {
        auto holder = std::make_unique<Holder>(std::move(object));
        worker.keep_until_posted(*holder);
        holder_ = holder.release();
    }
    Foreign(Foreign&& other) noexcept
        : worker_(std::move(other.worker_)), holder_(std::exchange(other.holder_, nullptr)) {}
    /// Releases the object that this held, as the destructor does.
    Foreign& operator=(Foreign&& other) noexcept {
        Foreign replaced(std::move(other));
        std::swap(worker_, replaced.worker_);
        std::swap(holder_, replaced.holder_);
        return *this;
    }
    /// Has the worker destroy the object, after the functions already posted. It does not wait for that.
    ~Foreign() {
        if (holder_ != nullptr) detail::post(*detail::Internals::state(worker_), *holder_);
    }

    /// False for an empty handle. It stays true after the worker is gone.
    explicit operator bool() const noexcept { return holder_ != nullptr; }

    /// Has the worker call `function(T&)`, as WorkerRef::post does. Several threads may call this at once.
    /// Returns false, without calling it, if the worker is gone or the handle is empty.
    template <class Function>
    bool post(Function function) const {
        return worker_.post(
            [holder = holder_, call = std::move(function)]() mutable { call(holder->object); });
    }
    /// The object, or null if the worker is gone or the handle is empty. Call it on the worker's thread.
    T* get() const noexcept {
        const bool alive = holder_ != nullptr && detail::is_open(*detail::Internals::state(worker_));
        return alive ? std::addressof(holder_->object) : nullptr;
    }

private:
    struct Holder final : detail::PostedCall {
        explicit Holder(T&& object) : object(std::move(object)) {}
        void run() override { delete this; }
        T object;
    };

    WorkerRef worker_;
    Holder* holder_ = nullptr;  // The worker owns it, so it dangles once the mailbox is closed.
};

}  // namespace belay
