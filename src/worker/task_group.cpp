#include <belay/task_group.hpp>
#include <belay/worker.hpp>

#include "runtime/observer.hpp"

#include <list>

namespace belay {

using detail::Ref;

class TaskGroup::State final : public detail::RefCounted {
public:
    explicit State(detail::Scheduler& scheduler) noexcept : scheduler_(&scheduler) {}

    void spawn(Task<> task) {
        if (!task) detail::raise(Errc::invalid_argument, "the Task is empty");
        // The task may destroy its own group before it first suspends.
        const Ref<State> alive(this);
        Operation<void> operation = detail::Spawned<void>::start(*scheduler_, std::move(task));
        if (ended_) return;
        if (operation.ready()) return collect(std::move(operation));
        Member& member = members_.emplace_back(*this, std::move(operation));
        member.position = std::prev(members_.end());
    }

    std::size_t size() const noexcept { return members_.size(); }

    Operation<void> join() {
        auto join = detail::make_ref<Join>(scheduler_.get());
        joins_.push_back(*join);
        finish_joins();
        return detail::submitted(std::move(join));
    }

    void end() noexcept {
        ended_ = true;
        // Destroying a frame runs the user's code, which may come back here.
        while (!members_.empty()) {
            Members newest;
            newest.splice(newest.end(), members_, std::prev(members_.end()));
        }
        while (!joins_.empty())
            joins_.pop_front().fail(Error(Errc::cancelled, "the TaskGroup was destroyed"));
    }

private:
    struct Member;
    using Members = std::list<Member, detail::RecyclingAllocator<Member>>;

    struct Member final : detail::Observer {
        Member(State& group, Operation<void> started) : group(group), task(std::move(started)) {
            observe(task);
        }
        void on_ready() override {
            State& owner = group;
            owner.collect(std::move(task));
            owner.members_.erase(position);
            owner.finish_joins();
        }

        State& group;
        Operation<void> task;
        Members::iterator position;
    };

    /// The joins that fail together share this. If none takes it, it goes back to the group.
    struct Failure final : detail::RefCounted {
        Failure(State& group, Error error) noexcept : group(&group), error(std::move(error)) {}
        ~Failure() override {
            if (!taken) group->record_failure(error);
        }

        Ref<State> group;
        Error error;
        bool taken = false;
    };

    struct Join final : detail::Outcome<void>, detail::ListNode<Join> {
        using Outcome::Outcome;
        ~Join() override {
            if (failure && taken()) failure->taken = true;
        }
        void on_cancel(Errc why) noexcept override {
            detail::ListNode<Join>::unlink();
            fail(Error(why));
        }

        Ref<Failure> failure;
    };

    ~State() override {
        if (failure_) report(*failure_);
    }

    void collect(Operation<void> finished) {
        // A task that the worker's destruction cancelled has not failed.
        if (!static_cast<detail::Spawned<void>&>(*detail::Internals::state(finished)).threw()) return;
        record_failure(std::move(finished).take().error());
    }

    void record_failure(const Error& error) noexcept {
        if (failure_) return report(error);
        failure_ = error;
    }

    void finish_joins() {
        if (!members_.empty() || joins_.empty()) return;
        Ref<Failure> failure;
        if (failure_) failure = detail::make_ref<Failure>(*this, *std::exchange(failure_, std::nullopt));
        while (!joins_.empty()) {
            Join& join = joins_.pop_front();
            join.failure = failure;
            failure ? join.fail(failure->error) : join.succeed();
        }
    }

    void report(const Error& error) noexcept {
        try {
            error.raise();
        } catch (...) {
            detail::report_unhandled(*scheduler_, std::current_exception());
        }
    }

    Ref<detail::Scheduler> scheduler_;
    Members members_;
    detail::List<Join> joins_;
    std::optional<Error> failure_;
    bool ended_ = false;
};

TaskGroup::TaskGroup(Worker& worker) : state_(new State(worker.scheduler())) {}

TaskGroup::~TaskGroup() { state_->end(); }

void TaskGroup::spawn(Task<> task) { state_->spawn(std::move(task)); }

std::size_t TaskGroup::size() const noexcept { return state_->size(); }

Operation<void> TaskGroup::join() { return state_->join(); }

}  // namespace belay
