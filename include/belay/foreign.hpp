#pragma once

#include <belay/worker.hpp>

namespace belay {

/// Lets other threads own an object that belongs to a worker's thread, such as a Connection or a Lease.
/// The handle may be moved to and destroyed on any thread. The object never leaves the worker's: it is
/// destroyed there once the handle is gone and its posts have run, or by ~Worker if that comes first.
template <class T>
class Foreign {
public:
    /// An empty handle, as is one that was moved from.
    Foreign() noexcept = default;
    /// Takes over `object`, which must belong to `worker`. Call it on the worker's thread.
    Foreign(Worker& worker, T object) {
        auto holder = std::make_unique<Holder>(std::move(object));
        worker.keep_until_posted(*holder);
        holder_ = {holder.release(), PostRelease{worker.ref()}};
    }
    /// False for an empty handle. It stays true after the worker is gone.
    explicit operator bool() const noexcept { return holder_ != nullptr; }

    /// Has the worker call `function(T&)`, as WorkerRef::post does. Several threads may call this at once.
    /// Returns false, without calling it, if the worker is gone or the handle is empty.
    template <class Function>
    bool post(Function function) const {
        auto call = [holder = holder_.get(), function = std::move(function)]() mutable {
            function(holder->object);
        };
        return holder_.get_deleter().worker.post(std::move(call));
    }
    /// The object, or null if the worker is gone or the handle is empty. Call it on the worker's thread.
    T* get() const noexcept {
        return holder_ && detail::is_open(holder_.get_deleter().mailbox()) ? std::addressof(holder_->object)
                                                                           : nullptr;
    }

private:
    struct Holder final : detail::PostedCall {
        explicit Holder(T&& object) : object(std::move(object)) {}
        void run() override { delete this; }
        T object;
    };
    struct PostRelease {
        detail::Mailbox& mailbox() const noexcept { return *detail::Internals::state(worker); }
        void operator()(Holder* holder) const noexcept { detail::post(mailbox(), *holder); }
        WorkerRef worker;
    };

    // Once the mailbox is closed, the worker destroys the Holder and nothing here touches it.
    std::unique_ptr<Holder, PostRelease> holder_;
};

}  // namespace belay
