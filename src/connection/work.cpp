#include "connection/work.hpp"

#include "connection/session.hpp"

namespace belay::detail {

Work::Work(Session& session, OperationState& operation) noexcept
    : session_(&session), operation_(operation) {}

Work::~Work() = default;

void Work::fail(const Error& error, Effect effect) noexcept {
    if (!cancelled()) session_->count(&Counters::failed);
    end_with(error, effect);
}

void Work::end_with(const Error& error, Effect effect) noexcept {
    const Ref<OperationState> alive(&operation_);
    const Error copy = error.with(effect);  // `error` may belong to what retire() lets go of
    retire();
    operation_.fail(copy);
}

void Work::cancel(Errc why) noexcept {
    session_->count(&Counters::cancelled);
    if (started_) {
        session_->count(&Counters::abandoned);
        abandon();
        operation_.fail(session_->error(why).with(Effect::unknown));
    } else {
        end_with(session_->error(why), Effect::none);
    }
    session_->pump_soon();
}

void Work::detach() noexcept {
    detached_ = true;
    abandon();
}

void Work::retire() noexcept {
    leave_lane();
    let_go();
    session_->workload.remove(*this);
    operation_.release();
}

struct Workload::Flush final : Outcome<void>, ListNode<Flush> {
    Flush(Scheduler& scheduler, std::uint64_t before) noexcept : Outcome(&scheduler), before(before) {}
    void on_cancel(Errc why) noexcept override {
        ListNode<Flush>::unlink();
        fail(Error(why, Effect::unknown));
    }
    bool uses_connection() const noexcept override { return true; }

    std::uint64_t before;
};

void Workload::add(Work& work) noexcept {
    work.operation_.retain();
    work.sequence_ = next_sequence_++;
    (work.moves_data() ? data_ : others_).push_back(work);
    ++size_;
}

void Workload::remove(Work& work) noexcept {
    work.ListNode<Work>::unlink();
    --size_;
    while (!flushes_.empty() && (data_.empty() || data_.front().sequence_ >= flushes_.front().before)) {
        flushes_.pop_front().succeed();
    }
}

Operation<void> Workload::flush(Scheduler& scheduler) {
    if (data_.empty()) return succeeded<void>(scheduler);
    auto flush = make_ref<Flush>(scheduler, next_sequence_);
    flushes_.push_back(*flush);
    return submitted(std::move(flush));
}

void Workload::fail_all(const Error& error) noexcept {
    while (!flushes_.empty()) flushes_.pop_front().fail(error.with(Effect::unknown));
    for (List<Work>* list : {&others_, &data_}) {
        for (Work& work : *list) {
            if (!work.with_device()) work.fail(error);
        }
    }
}

bool Workload::any_detached() noexcept {
    for (const Work& work : data_) {
        if (work.detached() && !work.cancelled() && !work.with_device()) return true;
    }
    return false;
}

std::size_t Workload::count_pending() noexcept {
    std::size_t count = 0;
    for (List<Work>* list : {&others_, &data_}) {
        for (const Work& work : *list) count += work.cancelled() ? 0 : 1;
    }
    return count;
}

std::size_t Workload::count_abandoned() noexcept {
    std::size_t count = 0;
    for (const Work& work : data_) count += work.cancelled() || work.detached() ? 1 : 0;
    return count;
}

std::size_t Workload::bytes_held() noexcept {
    std::size_t total = 0;
    for (const Work& work : data_) total += work.bytes_held();
    return total;
}

}  // namespace belay::detail
