#include <belay/detail/awaiter.hpp>
#include <belay/detail/operation_state.hpp>

#include "runtime/loop.hpp"

#include <forward_list>
#include <memory>

namespace belay::detail {

/// The timeout and the stop tokens that may cancel an operation. Most operations have none.
class CancelSources : public Recycled, Immovable {
public:
    explicit CancelSources(OperationState& operation)
        : operation_(operation), timeout_([&operation] { operation.cancel(Errc::timed_out); }) {}
    ~CancelSources() {
        if (target_) *target_ = nullptr;
    }

    void cancel_after(Loop& loop, Duration delay) {
        const TimePoint deadline = loop.deadline_after(delay);
        if (deadline < timeout_.deadline()) loop.start(timeout_, deadline);
    }

    void cancel_on(Loop& loop, const std::stop_token& token) {
        if (!target_) target_ = std::allocate_shared<OperationState*>(RecyclingAllocator<int>(), &operation_);
        stops_.emplace_front(token, PostCancel{loop.ref(), target_});
    }

private:
    // This runs on the thread that requests the stop. The operation may be gone when the posted call runs.
    struct PostCancel {
        void operator()() const {
            worker.post([target = target] {
                if (*target != nullptr) (*target)->cancel(Errc::cancelled);
            });
        }
        WorkerRef worker;
        std::shared_ptr<OperationState*> target;
    };
    using Stop = std::stop_callback<PostCancel>;

    OperationState& operation_;
    Timer timeout_;
    std::shared_ptr<OperationState*> target_;
    std::forward_list<Stop, RecyclingAllocator<Stop>> stops_;
};

namespace {
thread_local constinit int inline_calls = 0;
}  // namespace

InlineCall::InlineCall() noexcept { ++inline_calls; }

InlineCall::~InlineCall() { --inline_calls; }

bool InlineCall::too_deep() noexcept { return inline_calls > 64; }

Ref<Outcome<void>> Scheduler::own_success() {
    auto state = make_ref<Outcome<void>>(this);
    state->succeed();
    return state;
}

Outcome<void>* Scheduler::new_success() {
    auto* state = new Outcome<void>(this);
    state->succeed();
    if (!alive_) return state;
    state->status_ = OperationState::Status::shared;
    state->retain();
    success_ = state;
    taken_success_ = own_success().leak();
    taken_success_->discard_value();
    return success_;
}

void OperationState::drop_cancel_sources() noexcept { delete std::exchange(cancel_sources_, nullptr); }

void OperationState::wake_at_once(Waiter& waiter) {
    if (awaited()) raise(Errc::invalid_argument, "something else is already awaiting this Operation");
    if (!shared()) waiter_ = &waiter;
    schedule(waiter);
}

void OperationState::cancel(Errc why) noexcept {
    if (ready()) return;
    auto& loop = static_cast<Loop&>(*scheduler_);
    if (loop.inherited()) return retain();  // A forked child neither stops nor frees its parent's work.
    const Ref<OperationState> alive(this);
    on_cancel(why);
    loop.release_owners();
}

void Resumer::run() {
    operation_.forget(*this);
    std::exchange(coroutine_, nullptr).resume();
}

void Resumer::give_up() noexcept {
    unlink();
    operation_.forget(*this);
    operation_.cancel(Errc::cancelled);
}

void OperationState::cancel_after(Duration delay) {
    if (ready()) return;
    if (cancel_sources_ == nullptr) cancel_sources_ = new CancelSources(*this);
    cancel_sources_->cancel_after(static_cast<Loop&>(*scheduler_), delay);
}

void OperationState::cancel_on(const std::stop_token& token) {
    if (ready() || !token.stop_possible()) return;
    if (token.stop_requested()) return cancel(Errc::cancelled);
    if (cancel_sources_ == nullptr) cancel_sources_ = new CancelSources(*this);
    cancel_sources_->cancel_on(static_cast<Loop&>(*scheduler_), token);
}

void OperationState::fail(Error error) noexcept {
    if (ready()) return;
    error_ = std::move(error);
    EffectScope::mark_as_one_step(error_);
    finish();
}

void OperationState::mark_pending() noexcept { static_cast<Loop&>(*scheduler_).add_pending(*this); }

}  // namespace belay::detail
