// Interrupts one operation after each step of its life in turn, in each of the ways there are.
#pragma once

#include "simulation/stage.hpp"

#include <functional>
#include <stop_token>

namespace belay::test {

enum class Way {
    // These concern the operation alone.
    drop,
    cancel,
    timeout,
    stop_token,
    destroy_task,
    // These take more with them.
    far_drops_all,
    abort_near,
    abort_far,
    destroy_near,  ///< With no time to linger.
    destroy_far,
    destroy_near_lingering,
    destroy_far_lingering,
    kill_far,
};

/// How it went.
struct Ending {
    Way way{};
    bool succeeded = false;
    std::optional<Error> error{};  ///< With neither, nobody saw the result.

    /// Whether all but the operation was left alone, so that nothing may be lost.
    bool gentle() const { return way <= Way::destroy_task; }
    bool did_nothing() const { return error && error->effect() == Effect::none; }
};

template <class T>
struct Trial {
    Operation<T> operation;
    /// Runs once all is at rest. The value is null unless the operation gave one.
    std::function<void(const Ending&, T* value)> verify;
    /// What the operation holds, to be reused as soon as the operation is over and it is not busy.
    std::vector<Block*> blocks{};
    /// Runs as soon as a gentle interruption is over.
    std::function<void()> follow_up{};
    bool ends_connection = false;
    bool needs_connection = true;
};

/// A Trial, with its type erased.
class Subject {
public:
    virtual ~Subject() = default;

    virtual void await_in_task(Worker& worker) = 0;
    virtual void stop_on(const std::stop_token& token) = 0;
    virtual void time_out() = 0;
    virtual void cancel() = 0;
    /// Destroys the operation, or the task that awaits it.
    virtual void drop() = 0;
    virtual bool pending() const = 0;
    /// Takes the result, if there is one.
    virtual void conclude(Ending& ending) = 0;
    virtual void verify(const Ending& ending) = 0;

    std::vector<Block*> blocks;
    std::function<void()> follow_up;
    bool ends_connection = false;
    bool needs_connection = true;
};

template <class T>
class TypedSubject final : public Subject {
public:
    explicit TypedSubject(Trial<T> trial)
        : operation_(std::move(trial.operation)), verify_(std::move(trial.verify)) {
        blocks = std::move(trial.blocks);
        follow_up = std::move(trial.follow_up);
        ends_connection = trial.ends_connection;
        needs_connection = trial.needs_connection;
    }

    void await_in_task(Worker& worker) override { task_ = worker.spawn(await(std::move(operation_))); }
    void stop_on(const std::stop_token& token) override { operation_ = std::move(operation_).stop_on(token); }
    void time_out() override { operation_ = std::move(operation_).timeout(0s); }
    void cancel() override { operation_.cancel(); }
    void drop() override {
        operation_ = {};
        task_ = {};
    }
    bool pending() const override { return operation_ && !operation_.ready(); }
    void conclude(Ending& ending) override {
        if (operation_) result_ = std::move(operation_).take();
        if (!result_) return;
        ending.succeeded = static_cast<bool>(*result_);
        if (!ending.succeeded) ending.error = result_->error();
    }
    void verify(const Ending& ending) override {
        if constexpr (std::is_void_v<T>) {
            verify_(ending, nullptr);
        } else {
            verify_(ending, ending.succeeded ? &**result_ : nullptr);
        }
    }

private:
    Task<> await(Operation<T> operation) { result_ = co_await operation.result(); }

    Operation<T> operation_;
    std::function<void(const Ending&, T*)> verify_;
    std::optional<Result<T>> result_;
    Operation<void> task_;
};

void sweep_subjects(const std::function<std::unique_ptr<Subject>(Stage&)>& begin);

/// `begin` sets the stage and submits the operation, anew for every run.
template <class T>
void sweep(const std::function<Trial<T>(Stage&)>& begin) {
    sweep_subjects([&begin](Stage& stage) { return std::make_unique<TypedSubject<T>>(begin(stage)); });
}

/// Insists on what holds for anything that a cancelled operation may or may not have delivered.
void insist_delivered_as_told(const Ending& ending, std::size_t arrivals);
/// Insists that `taken` is `sent`, or only its start if the interruption was not gentle.
void insist_nothing_lost(const Ending& ending, const std::vector<std::uint64_t>& taken,
                         const std::vector<std::uint64_t>& sent);

}  // namespace belay::test
