#include "interop/fabric/backend.hpp"

namespace belay::fabric::detail {

void Job::attach(std::weak_ptr<ServiceBackend> backend, std::shared_ptr<ServiceThread> thread) noexcept {
    backend_ = std::move(backend);
    delivery_thread_ = std::move(thread);
}

void Job::accept(std::shared_ptr<std::atomic<std::size_t>> backlog) noexcept {
    backlog_ = std::move(backlog);
    add_claim();
}

void Job::add_claim() noexcept {
    if (backlog_ && claims_++ == 0) ++*backlog_;
}

void Job::drop_claim() noexcept {
    if (backlog_ && --claims_ == 0) --*backlog_;
}

bool Job::dispatch(std::unique_ptr<Callback> callback) {
    callback->claimant = shared_from_this();
    return delivery_thread_->post(std::move(callback));
}

void Job::refuse(Error error) {
    refused_ = true;
    resolve(std::move(error));
}

void Job::release() {
    dispatch(make_callback([this] { destroy_context(); }));
}

void Job::resolve(Result<Receipt> outcome, bool context_withheld) {
    std::unique_lock lock(mutex_);
    outcome_.emplace(std::move(outcome));
    context_withheld_ = context_withheld;
    std::unique_ptr<Callback> callback = std::move(callback_);
    const bool unwanted = abandoned_ && !context_withheld;
    if (callback) add_claim();
    // The claim goes under the lock, so that whoever sees the outcome finds room for another transfer.
    if (!context_withheld && !unwanted) drop_claim();
    lock.unlock();

    resolved_.notify_all();
    if (callback) dispatch(std::move(callback));
    if (unwanted) release();
}

bool Job::abandoned() const noexcept {
    const std::lock_guard lock(mutex_);
    return abandoned_;
}

bool Job::wait_for(Duration limit) const {
    std::unique_lock lock(mutex_);
    if (outcome_ || limit <= Duration::zero()) return outcome_.has_value();
    lock.unlock();
    if (const auto backend = backend_.lock(); backend && backend->fabric_thread->is_current())
        raise(Errc::invalid_argument, "source() and destination() cannot wait for another transfer");
    lock.lock();
    return resolved_.wait_until(lock, after(Clock::now(), limit), [this] { return outcome_.has_value(); });
}

bool Job::defer(std::unique_ptr<Callback>& callback) {
    const std::lock_guard lock(mutex_);
    if (outcome_) return false;
    callback_ = std::move(callback);
    return true;
}

bool Job::notify(std::unique_ptr<Callback> callback) {
    if (defer(callback)) return true;
    add_claim();
    return dispatch(std::move(callback));
}

void Job::abandon() noexcept {
    if (!delivery_thread_->exists()) return;
    std::unique_lock lock(mutex_);
    abandoned_ = true;
    const std::unique_ptr<Callback> unwanted = std::move(callback_);
    const bool resolved = outcome_.has_value();
    lock.unlock();

    if (resolved) {
        if (!context_withheld_) destroy_context();
    } else if (const std::shared_ptr<ServiceBackend> backend = backend_.lock()) {
        backend->withdraw(shared_from_this());
    }
}

}  // namespace belay::fabric::detail
