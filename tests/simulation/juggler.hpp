#pragma once

#include "simulation/history.hpp"

#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <stop_token>

namespace belay::test {

/// Keeps one worker's operations in the air, and lets each come down in a way chosen by chance: taken,
/// awaited, called back, detached, dropped, cancelled, timed out or stopped.
class Juggler {
public:
    /// Called once. Both pointers are null if nobody saw the result.
    template <class T>
    using Report = std::function<void(Fate, T* value, const Error* error)>;

    Juggler(Simulation& simulation, Worker& worker) : simulation_(simulation), worker_(worker) {}

    template <class T>
    void toss(Operation<T> operation, Report<T> report) {
        auto ball = std::make_shared<TypedBall<T>>(std::move(report));
        // What a detached operation takes is gone for good, and the model could not tell that from a loss.
        const std::uint64_t way = simulation_.random(16);
        if (way == 0 && std::is_void_v<T> && !operation.ready()) {
            std::move(operation).detach();
            return ball->report(Fate::detached, nullptr, nullptr);
        }
        if (way == 1) {
            operation = {};
            return ball->report(Fate::unknown, nullptr, nullptr);
        }
        if (way <= 3)
            operation = std::move(operation).timeout(std::chrono::microseconds(simulation_.random(100)));
        if (way == 4) operation = std::move(operation).stop_on(ball->stop.get_token());
        if (way == 5) {
            std::move(operation).then([ball](Result<T> result) { ball->result = std::move(result); });
        } else if (way <= 7) {
            ball->task = worker_.spawn(ball->await(std::move(operation)));
        } else {
            ball->operation = std::move(operation);
        }
        balls_.push_back(std::move(ball));
    }

    /// Reports the results that are in: all, or most, so that some are ready when they are dropped.
    void collect(bool all);
    void interrupt_one();
    /// Drops or, for callbacks, leaves them all.
    void drop_all();
    std::size_t size() const { return balls_.size(); }

private:
    struct Ball {
        virtual ~Ball() = default;
        virtual bool report_if_down() = 0;
        virtual void cancel() = 0;
        /// False if only a callback has it.
        virtual bool drop() = 0;

        std::stop_source stop;
        Operation<void> task;
    };

    template <class T>
    struct TypedBall final : Ball {
        explicit TypedBall(Report<T> report) : report(std::move(report)) {}
        ~TypedBall() override { task = {}; }

        Task<> await(Operation<T> awaited) { result = co_await awaited.result(); }

        bool report_if_down() override {
            if (operation.ready()) result = std::move(operation).take();
            if (!result) return task.ready() && drop();  // its worker has destroyed the task
            if (!*result) {
                report(result->error().effect() == Effect::none ? Fate::nothing : Fate::unknown, nullptr,
                       &result->error());
            } else if constexpr (std::is_void_v<T>) {
                report(Fate::succeeded, nullptr, nullptr);
            } else {
                report(Fate::succeeded, &**result, nullptr);
            }
            return true;
        }
        void cancel() override { operation.cancel(); }
        bool drop() override {
            if (result) return report_if_down();
            if (!operation && !task) return false;
            operation = {};
            task = {};
            report(Fate::unknown, nullptr, nullptr);
            return true;
        }

        Report<T> report;
        Operation<T> operation;
        std::optional<Result<T>> result;
    };

    Simulation& simulation_;
    Worker& worker_;
    std::list<std::shared_ptr<Ball>> balls_;
};

inline void Juggler::collect(bool all) {
    balls_.remove_if([&](const std::shared_ptr<Ball>& ball) {
        return (all || simulation_.random(4) != 0) && ball->report_if_down();
    });
}

inline void Juggler::interrupt_one() {
    if (balls_.empty()) return;
    const auto ball = std::prev(
        balls_.end(),
        static_cast<std::ptrdiff_t>(1 + simulation_.random(std::min<std::size_t>(balls_.size(), 6))));
    if (simulation_.random(2) == 0) {
        (*ball)->cancel();
        (*ball)->stop.request_stop();
    } else if ((*ball)->drop()) {
        balls_.erase(ball);
    }
}

inline void Juggler::drop_all() {
    balls_.remove_if([](const std::shared_ptr<Ball>& ball) { return ball->drop(); });
}

}  // namespace belay::test
