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

using belay::detail::Pinned;
using belay::detail::raise;

class Backend;
class Courier;
class Job;

/// The user's code, to be run on the delivery thread.
class BELAY_API Errand {
public:
    virtual ~Errand() = default;
    virtual void run() = 0;
    /// Called once all the errands that were waiting together have run.
    virtual void flush(Courier& /*courier*/) noexcept {}

    /// The job that has a claim for this errand until it starts.
    std::shared_ptr<Job> claimant;
};

/// Marks this thread as inside a Collector's callback. It must not wait for a delivery thread then, which
/// may be waiting for that callback.
class BELAY_API Collecting : Pinned {
public:
    Collecting() noexcept;
    ~Collecting();
    static bool here() noexcept;
};

/// Passes the exception being handled to Options::on_unhandled_exception.
BELAY_API void report_current_exception(Courier& courier) noexcept;

/// A request without its context.
struct Order {
    ClientId client;
    Advertisement advertisement;
    Direction direction;
    RequestOptions options;
};

/// The context belongs to the service until resolve() or release(), and to the handle after resolve().
/// It is always destroyed explicitly, so the last reference to a job may go on any thread.
class BELAY_API Job : public std::enable_shared_from_this<Job>, Pinned {
public:
    const Order& order() const noexcept { return order_; }

    // For the service. Only memory() runs the user's code.

    virtual bool can_go(Direction direction) const noexcept = 0;
    virtual std::span<const std::byte> memory() = 0;
    /// Whether any of `memory` is part of this object, and so is freed with it.
    virtual bool embeds(std::span<const std::byte> memory) const noexcept = 0;
    void attach(std::weak_ptr<Backend> backend, std::shared_ptr<Courier> courier) noexcept;
    /// Has the job count as one in `backlog` while anything has a claim: the service until it lets go of the
    /// context, and each errand that waits for the delivery thread.
    void accept(std::shared_ptr<std::atomic<std::size_t>> backlog) noexcept;
    void drop_claim() noexcept;
    void refuse(Error error);
    void resolve(Result<Receipt> outcome);
    /// Fails the transfer while the fabric still has the memory. release() follows once it has not.
    void resolve_without_context(Error error);
    void release();
    bool abandoned() const noexcept;

    // For the handle.

    bool refused() const noexcept { return refused_; }
    bool wait_for(Duration limit) const;
    /// Keeps `errand` until there is an outcome. False, leaving it alone, if there is one already.
    bool defer(std::unique_ptr<Errand>& errand);
    /// Has `errand` run once there is an outcome. False if it was discarded instead; see Courier::send.
    bool notify(std::unique_ptr<Errand> errand);
    void abandon() noexcept;
    virtual void destroy_context() noexcept = 0;

protected:
    explicit Job(const Order& order) noexcept : order_(order) {}
    ~Job() = default;

    const Result<Receipt>& outcome() const noexcept { return *outcome_; }
    bool context_withheld() const noexcept { return context_withheld_; }

private:
    void publish(Result<Receipt> outcome, bool context_withheld);
    void add_claim() noexcept;
    /// Passes `errand` to the courier, with one of the claims.
    bool dispatch(std::unique_ptr<Errand> errand);

    const Order order_;
    std::weak_ptr<Backend> backend_;
    std::shared_ptr<Courier> courier_;
    std::shared_ptr<std::atomic<std::size_t>> backlog_;
    std::atomic<int> claims_{0};
    bool refused_ = false;

    mutable std::mutex mutex_;
    mutable std::condition_variable resolved_;
    std::optional<Result<Receipt>> outcome_;
    std::unique_ptr<Errand> errand_;
    bool context_withheld_ = false;
    bool abandoned_ = false;
};

template <class Context>
class JobWith final : public Job {
public:
    explicit JobWith(Request<Context>&& request) noexcept
        : Job({request.client, request.advertisement, request.direction, request.options}),
          context_(std::move(request.context)) {}

    bool can_go(Direction direction) const noexcept override {
        return direction == Direction::to_client ? Source<Context> : Destination<Context>;
    }
    std::span<const std::byte> memory() override {
        if constexpr (Source<Context>) {
            if (order().direction == Direction::to_client) return context_->source();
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
        Completion<Context> completion{order().client, order().options.trace_id, outcome(), std::nullopt};
        if (!context_withheld()) completion.context.emplace(take_context());
        return completion;
    }
    Refusal<Context> take_refusal() {
        return {outcome().error(),
                {order().client, order().advertisement, order().direction, take_context(), order().options}};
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
