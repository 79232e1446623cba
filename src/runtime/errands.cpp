#include "runtime/errands.hpp"

#include "base/failure.hpp"
#include "base/signals.hpp"

#include <thread>

namespace belay::detail {

namespace {

// A peer that cannot be reached keeps a thread for a second or two.
constexpr std::size_t most_errands_at_once = 128;

}  // namespace

struct Errands::Errand final : Outcome<void> {
    Errand(Loop& loop, std::function<void()> step) noexcept : Outcome(&loop), step(std::move(step)) {}

    void on_cancel(Errc why) noexcept override {
        if (!thread.joinable()) step = nullptr;
        fail(Error(why));
    }
    void end() noexcept {
        if (thread.joinable()) thread.join();
        step = nullptr;
        if (!ready()) error ? fail(*error) : succeed();
    }

    std::function<void()> step;
    std::thread thread;
    std::optional<Error> error;
};

Errands::Errands(Loop& loop) : loop_(loop) {}

Errands::~Errands() = default;

Operation<void> Errands::run(std::function<void()> step) {
    auto errand = make_ref<Errand>(loop_, std::move(step));
    waiting_.push_back(errand);
    start_waiting();
    return submitted(std::move(errand));
}

bool Errands::is_crowded() const noexcept { return running_.size() >= most_errands_at_once / 4; }

void Errands::start_waiting() noexcept {
    for (; !waiting_.empty() && running_.size() < most_errands_at_once; waiting_.pop_front()) {
        Errand& errand = *waiting_.front();
        if (errand.ready()) continue;
        const auto place = running_.insert(running_.end(), waiting_.front());
        try {
            const OutsideSignalsBlocked blocked;
            errand.thread = std::thread([this, &errand, place, worker = loop_.ref()] {
                try {
                    errand.step();
                } catch (...) {
                    errand.error = Error(std::current_exception());
                }
                worker.post([this, place] { on_done(place); });
            });
        } catch (const std::system_error& error) {
            running_.erase(place);
            if (!running_.empty()) return;  // It gets the place of the next thread to end.
            errand.error = system_failure(Errc::out_of_memory, "cannot start a thread", error.code().value());
            errand.end();
        }
    }
}

void Errands::on_done(std::list<Ref<Errand>>::iterator place) noexcept {
    (*place)->end();
    running_.erase(place);
    start_waiting();
}

void Errands::finish() noexcept {
    for (; !running_.empty(); running_.pop_front()) running_.front()->end();
    waiting_.clear();
}

}  // namespace belay::detail
