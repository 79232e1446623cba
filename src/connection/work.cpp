#include "connection/work.hpp"

#include "connection/context.hpp"

namespace belay::detail {

Work::Work(Context& context, OperationState& operation) noexcept
    : context_(&context), operation_(operation) {}

Work::~Work() = default;

void Work::fail(const Error& error, Effect effect) noexcept {
    if (!cancelled()) context_->count(&Counters::failed);
    end_with(error, effect);
}

void Work::end_with(const Error& error, Effect effect) noexcept {
    const Ref<OperationState> alive(&operation_);
    const Error copy = error.with(effect);  // `error` may belong to what retire() releases.
    retire();
    operation_.fail(copy);
}

void Work::cancel(Errc why) noexcept {
    context_->count(&Counters::cancelled);
    if (started_) {
        context_->count(&Counters::abandoned);
        abandon();
        operation_.fail(context_->error(why).with(Effect::unknown));
    } else {
        end_with(context_->error(why), Effect::none);
    }
    context_->pump_soon();
}

void Work::detach() noexcept {
    detached_ = true;
    abandon();
}

void Work::retire() noexcept {
    leave_queue();
    let_go();
    context_->workload.remove(*this);
    operation_.release();
}

struct Workload::Flush final : ListedWait<Flush> {
    using ListedWait::ListedWait;

    // What had begun before the flush.
    std::uint64_t sequence = 0, directs = 0;
};

void Workload::add(Work& work) noexcept {
    work.operation_.retain();
    work.sequence_ = next_sequence_++;
    (work.moves_data() ? data_ : others_).push_back(work);
    ++size_;
    ++listed_;
}

void Workload::remove(Work& work) noexcept {
    work.ListNode<Work>::unlink();
    --size_;
    --listed_;
    finish_flushes();
}

void Workload::finish_flushes() noexcept {
    const auto is_due = [this](const Flush& flush) {
        return (data_.empty() || data_.front().sequence_ >= flush.sequence) &&
               directs_ended_ >= flush.directs;
    };
    while (!flushes_.empty() && is_due(flushes_.front())) flushes_.pop_front().succeed();
}

Operation<void> Workload::flush(Scheduler& scheduler) {
    auto flush = make_ref<Flush>(scheduler, true);
    flush->sequence = next_sequence_;
    flush->directs = directs_ended_ + size_ - listed_;
    flushes_.push_back(*flush);
    finish_flushes();
    return submitted(std::move(flush));
}

bool Workload::interrupt_all(const Error& error) noexcept {
    while (!flushes_.empty()) flushes_.pop_front().fail(error.with(Effect::unknown));
    while (!others_.empty()) others_.front().fail(error);
    bool lost = false;
    for (Work& work : data_) {
        const bool unobserved = work.detached() && !work.cancelled();
        if (work.interrupt(error) && unobserved) lost = true;
    }
    return lost;
}

void Workload::add_to(ConnectionStats& stats) noexcept {
    for (const Work& work : others_) stats.operations_in_flight += work.cancelled() ? 0 : 1;
    for (const Work& work : data_) {
        stats.operations_in_flight += work.cancelled() ? 0 : 1;
        stats.operations_abandoned += work.cancelled() || work.detached() ? 1 : 0;
        stats.bytes_held += work.bytes_held();
    }
}

}  // namespace belay::detail
