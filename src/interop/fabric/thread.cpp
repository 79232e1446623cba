#include <belay/detail/awaiter.hpp>

#include "base/signals.hpp"
#include "interop/fabric/backend.hpp"

#include <pthread.h>

namespace belay::fabric::detail {

namespace {

thread_local constinit const ServiceThread* current_thread = nullptr;
thread_local constinit int collector_calls = 0;

}  // namespace

CollectorCall::CollectorCall() noexcept { ++collector_calls; }
CollectorCall::~CollectorCall() { --collector_calls; }
bool CollectorCall::active() noexcept { return collector_calls > 0; }

ServiceThread::~ServiceThread() {
    if (!exists()) std::construct_at(&thread_);  // In a forked child, its id may name another thread.
    join();
    if (thread_.joinable()) thread_.detach();
}

void ServiceThread::start(const char* name) {
    const OutsideSignalsBlocked blocked;
    const std::lock_guard lock(thread_mutex_);
    try {
        thread_ = std::thread([this, name, alive = shared_from_this()] {
            current_thread = this;
            pthread_setname_np(pthread_self(), name);
            for (auto batch = take_batch(); !batch.empty(); batch = take_batch()) {
                run(batch);
                batch.clear();
            }
        });
    } catch (const std::system_error& error) {
        system_failure(Errc::out_of_memory, "cannot start a thread", error.code().value()).raise();
    }
}

bool ServiceThread::post(std::unique_ptr<Callback> callback) {
    if (std::unique_lock lock(queue_mutex_); !closed_) {
        queue_.push_back(std::move(callback));
        lock.unlock();
        changed_.notify_one();
        return true;
    }
    // A callback that submits again whenever it is refused would overflow the stack.
    const InlineCall call;
    if (InlineCall::too_deep()) return false;
    run({&callback, 1});
    return true;
}

void ServiceThread::close() noexcept {
    const std::lock_guard lock(queue_mutex_);
    closed_ = true;
    changed_.notify_one();
}

void ServiceThread::join() noexcept {
    if (is_current()) return;
    const std::lock_guard lock(thread_mutex_);
    if (thread_.joinable()) thread_.join();
}

bool ServiceThread::is_current() const noexcept { return current_thread == this; }

std::vector<std::unique_ptr<Callback>> ServiceThread::take_batch() {
    std::unique_lock lock(queue_mutex_);
    changed_.wait(lock, [this] { return closed_ || !queue_.empty(); });
    return std::exchange(queue_, {});
}

void ServiceThread::run(std::span<std::unique_ptr<Callback>> batch) noexcept {
    for (const std::unique_ptr<Callback>& callback : batch) {
        // The claim goes first, so that the callback has room to submit the next transfer.
        if (callback->claimant) callback->claimant->drop_claim();
        try {
            callback->run();
        } catch (...) {
            report_current_exception(*this);
        }
    }
    for (const std::unique_ptr<Callback>& callback : batch) callback->flush(*this);
}

void report_current_exception(ServiceThread& thread) noexcept {
    try {
        if (thread.on_exception_) thread.on_exception_(std::current_exception());
    } catch (...) {  // There is nobody left to tell.
    }
}

}  // namespace belay::fabric::detail
