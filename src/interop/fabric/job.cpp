#include <belay/fabric/transfer.hpp>

#include "interop/fabric/backend.hpp"
#include "interop/fabric/courier.hpp"

namespace belay::fabric::detail {

namespace {

class ContextDisposal final : public Errand {
public:
    explicit ContextDisposal(std::shared_ptr<Job> job) noexcept : job_(std::move(job)) {}
    void run() override { job_->destroy_context(); }

private:
    std::shared_ptr<Job> job_;
};

class Resumption final : public Errand {
public:
    Resumption(std::shared_ptr<Job> job, std::coroutine_handle<> coroutine, Executor executor) noexcept
        : job_(std::move(job)), coroutine_(coroutine), executor_(std::move(executor)) {}

    void run() override {
        const auto resume = [job = job_, coroutine = coroutine_] {
            if (!job->abandoned()) coroutine.resume();
        };
        if (executor_) {
            executor_(resume);
        } else {
            resume();
        }
    }

private:
    std::shared_ptr<Job> job_;
    std::coroutine_handle<> coroutine_;
    Executor executor_;
};

}  // namespace

std::unique_ptr<Errand> make_resumption(std::shared_ptr<Job> job, std::coroutine_handle<> coroutine,
                                        Executor executor) {
    return std::make_unique<Resumption>(std::move(job), coroutine, std::move(executor));
}

void Job::attach(std::weak_ptr<Backend> backend, std::shared_ptr<Courier> courier) noexcept {
    backend_ = std::move(backend);
    courier_ = std::move(courier);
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

bool Job::dispatch(std::unique_ptr<Errand> errand) {
    errand->claimant = shared_from_this();
    return courier_->send(std::move(errand));
}

void Job::refuse(Error error) {
    refused_ = true;
    resolve(std::move(error));
}

void Job::resolve(Result<Receipt> outcome) { publish(std::move(outcome), false); }

void Job::resolve_without_context(Error error) { publish(std::move(error), true); }

void Job::release() { dispatch(std::make_unique<ContextDisposal>(shared_from_this())); }

void Job::publish(Result<Receipt> outcome, bool context_withheld) {
    std::unique_lock lock(mutex_);
    outcome_.emplace(std::move(outcome));
    context_withheld_ = context_withheld;
    std::unique_ptr<Errand> errand = std::move(errand_);
    const bool unwanted = abandoned_ && !context_withheld;
    if (errand) add_claim();
    // Under the lock, so that whoever sees the outcome finds room for another transfer.
    if (!context_withheld && !unwanted) drop_claim();
    lock.unlock();

    resolved_.notify_all();
    if (errand) dispatch(std::move(errand));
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
    if (const std::shared_ptr<Backend> backend = backend_.lock(); backend && backend->on_fabric_thread()) {
        raise(Errc::invalid_argument, "source() and destination() cannot wait for another transfer");
    }
    lock.lock();
    return wait_at_most(limit, resolved_, lock, [this] { return outcome_.has_value(); });
}

bool Job::defer(std::unique_ptr<Errand>& errand) {
    const std::lock_guard lock(mutex_);
    if (outcome_) return false;
    errand_ = std::move(errand);
    return true;
}

bool Job::notify(std::unique_ptr<Errand> errand) {
    if (defer(errand)) return true;
    add_claim();
    return dispatch(std::move(errand));
}

void Job::abandon() noexcept {
    if (courier_->inherited()) return;
    std::unique_lock lock(mutex_);
    abandoned_ = true;
    const std::unique_ptr<Errand> unwanted = std::move(errand_);
    const bool resolved = outcome_.has_value();
    lock.unlock();

    if (resolved) {
        if (!context_withheld_) destroy_context();
    } else if (const std::shared_ptr<Backend> backend = backend_.lock()) {
        backend->withdraw(shared_from_this());
    }
}

}  // namespace belay::fabric::detail
