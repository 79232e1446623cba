// What a transfer's handle and the service share.
#pragma once

#include <belay/detail/ref.hpp>
#include <belay/fabric/request.hpp>

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

namespace belay::fabric::detail {

using belay::detail::Immovable;
using belay::detail::raise;

class ServiceBackend;
class ServiceThread;
class Job;

/// Work for one of the service's threads.
class BELAY_API Callback {
public:
    virtual ~Callback() = default;
    virtual void run() = 0;
    /// Called once all the callbacks that were waiting together have run.
    virtual void flush(ServiceThread& /*thread*/) noexcept {}

    /// This job, if any, has a claim for the callback until it starts.
    std::shared_ptr<Job> claimant;
};

template <class Function>
std::unique_ptr<Callback> make_callback(Function function) {
    struct Call final : Callback {
        explicit Call(Function&& function) : function(std::move(function)) {}
        void run() override { function(); }
        Function function;
    };
    return std::make_unique<Call>(std::move(function));
}

/// Marks this thread as inside a Collector's callback. It must not wait for a delivery thread then, which
/// may be waiting for that callback.
class BELAY_API CollectorCall : Immovable {
public:
    CollectorCall() noexcept;
    ~CollectorCall();
    static bool active() noexcept;
};

/// Passes the exception being handled to Options::on_unhandled_exception.
BELAY_API void report_current_exception(ServiceThread& thread) noexcept;

/// A request without its context.
struct RequestInfo {
    ClientId client;
    Advertisement advertisement;
    Direction direction;
    RequestOptions options;
};

/// The context belongs to the service until resolve() or release(), and to the handle after resolve().
/// It is always destroyed explicitly, so the last reference to a job may go on any thread.
class BELAY_API Job : public std::enable_shared_from_this<Job>, Immovable {
public:
    const RequestInfo& request() const noexcept { return request_; }

    // The service calls these. Only memory() runs the user's code.

    virtual bool can_serve(Direction direction) const noexcept = 0;
    virtual std::span<const std::byte> memory() = 0;
    /// Whether any of `memory` is part of this object, and so is freed with it.
    virtual bool embeds(std::span<const std::byte> memory) const noexcept = 0;
    void attach(std::weak_ptr<ServiceBackend> backend, std::shared_ptr<ServiceThread> thread) noexcept;
    /// Has the job count as one in `backlog` while anything has a claim: the service until it lets go of the
    /// context, and each callback that waits for the delivery thread.
    void accept(std::shared_ptr<std::atomic<std::size_t>> backlog) noexcept;
    void drop_claim() noexcept;
    void refuse(Error error);
    /// With `context_withheld`, the fabric still has the memory, and release() follows once it has not.
    void resolve(Result<Receipt> outcome, bool context_withheld = false);
    void release();
    bool abandoned() const noexcept;

    // The handle calls these.

    bool refused() const noexcept { return refused_; }
    bool wait_for(Duration limit) const;
    /// Keeps `callback` until there is an outcome. Returns false, and leaves it, if there is one already.
    bool defer(std::unique_ptr<Callback>& callback);
    /// Has `callback` run once there is an outcome. Returns false if it was discarded instead.
    bool notify(std::unique_ptr<Callback> callback);
    void abandon() noexcept;
    virtual void destroy_context() noexcept = 0;

protected:
    explicit Job(const RequestInfo& request) noexcept : request_(request) {}
    ~Job() = default;

    const Result<Receipt>& outcome() const noexcept { return *outcome_; }
    bool context_withheld() const noexcept { return context_withheld_; }

private:
    void add_claim() noexcept;
    /// Passes `callback` to the delivery thread, with one of the claims.
    bool dispatch(std::unique_ptr<Callback> callback);

    const RequestInfo request_;
    std::weak_ptr<ServiceBackend> backend_;
    std::shared_ptr<ServiceThread> delivery_thread_;
    std::shared_ptr<std::atomic<std::size_t>> backlog_;
    std::atomic<int> claims_{0};
    bool refused_ = false;

    mutable std::mutex mutex_;
    mutable std::condition_variable resolved_;
    std::optional<Result<Receipt>> outcome_;
    std::unique_ptr<Callback> callback_;
    bool context_withheld_ = false;
    bool abandoned_ = false;
};

template <class Context>
class JobWith final : public Job {
public:
    explicit JobWith(Request<Context>&& request) noexcept
        : Job({request.client, request.advertisement, request.direction, request.options}),
          context_(std::move(request.context)) {}

    bool can_serve(Direction direction) const noexcept override {
        return direction == Direction::to_client ? Source<Context> : Destination<Context>;
    }
    std::span<const std::byte> memory() override {
        if constexpr (Source<Context>) {
            if (request().direction == Direction::to_client) return context_->source();
        }
        if constexpr (Destination<Context>) return std::span<std::byte>(context_->destination());
        return {};
    }
    bool embeds(std::span<const std::byte> memory) const noexcept override {
        const std::less<const void*> below;
        return below(memory.data(), this + 1) && below(this, memory.data() + memory.size());
    }
    void destroy_context() noexcept override { context_.reset(); }

    Completion<Context> take_completion() {
        Completion<Context> completion{request().client, request().options.trace_id, outcome(), std::nullopt};
        if (!context_withheld()) completion.context.emplace(take_context());
        return completion;
    }
    Refusal<Context> take_refusal() {
        return {outcome().error(),
                {request().client, request().advertisement, request().direction, take_context(),
                 request().options}};
    }

private:
    Context take_context() noexcept {
        Context context(std::move(*context_));
        context_.reset();
        return context;
    }

    std::optional<Context> context_;
};

}  // namespace belay::fabric::detail
