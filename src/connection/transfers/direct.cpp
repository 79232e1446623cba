// The whole life of a direct operation: one request that the rail takes at once.
#include "connection/context.hpp"
#include "connection/leases/access.hpp"
#include "connection/transfers/transfers.hpp"

namespace belay::detail {

namespace {

/// The slot of a direct operation. Its record holds a reference to it, and to the lease.
template <class T>
class Direct final : public Outcome<T> {
public:
    Direct(Scheduler& scheduler, RemoteLease& lease, RailSet::Record& record) noexcept
        : Outcome<T>(&scheduler), lease(lease), record_(record) {}

    RemoteLease& lease;

private:
    void on_cancel(Errc why) noexcept override {
        Context& context = lease.context();
        context.count(&Counters::cancelled);
        context.count(&Counters::abandoned);
        record_.memory.abandon();
        this->fail(context.error(why).with(Effect::unknown));
    }
    void on_detach() noexcept override {
        if (!this->ready()) record_.memory.abandon();
    }
    void destroy() noexcept override { delete this; }

    RailSet::Record& record_;
};

OperationState* direct_of(const RailSet::Record& record) noexcept {
    return record.whole_operation ? static_cast<OperationState*>(record.context) : nullptr;
}

}  // namespace

Operation<void> Transfers::try_direct(Verb verb, Buffer& local, const RemoteRegion& remote,
                                      Segment segment) noexcept {
    RemoteLease* const lease = remote_lease_of(remote);
    if (lease == nullptr || &lease->context() != &context_ || lease->direct_key() == nullptr) return {};
    if (!local || !allows(lease->access(), verb) || !context_.accepts_work() || !queue_.empty()) return {};
    if (!fits(segment.local_offset, segment.size, local.size()) ||
        !fits(segment.remote_offset, segment.size, Internals::bytes(remote).size))
        return {};
    Storage& storage = storage_of(local);
    if (storage.has_abandoned_work() || (verb == Verb::read && !storage.region().writable())) return {};

    const Extent extent{range_of(local).start + segment.local_offset,
                        Internals::bytes(remote).offset + segment.remote_offset, segment.size};
    const Posted posted = rails_.post_copy({verb, lease->direct_key(), &storage.region(), extent});
    if (posted == Posted::pending) {
        rails_.next().memory.keep(std::move(local));
        return begin_direct<void>(*lease);
    }
    if (posted == Posted::done) {
        on_copied(segment.size);
        count(verb, segment.size);
        return succeeded<void>(context_.host());
    }
    if (posted == Posted::declined || posted == Posted::interrupted) lease->decline_key();
    return posted == Posted::interrupted ? resume_interrupted(verb, local, remote, segment)
                                         : Operation<void>();
}

Operation<std::uint64_t> Transfers::try_direct_atomic(const TransferPlan& plan) {
    const RemoteKey* const key = plan.lease->direct_key();
    if (key == nullptr || !key->has_atomics || !queue_.empty()) return {};
    const Extent word{{}, plan.lease_offset, sizeof(std::uint64_t)};
    const Posted posted = rails_.post({plan.verb, key, nullptr, {&word, 1}, plan.operand, plan.desired});
    if (posted == Posted::pending) return begin_direct<std::uint64_t>(*plan.lease);
    if (posted != Posted::done) return {};
    count(plan.verb, word.size);
    return succeeded<std::uint64_t>(context_.host(), rails_.next().previous);
}

template <class T>
Operation<T> Transfers::begin_direct(RemoteLease& lease) noexcept {
    Ref<Outcome<T>> slot(new Direct<T>(context_.host(), lease, rails_.next()));
    slot->retain();
    lease.retain();
    lease.on_post();
    rails_.add(static_cast<OperationState*>(slot.get()), true);
    context_.workload.on_direct_begun();
    return Operation<T>(std::move(slot));
}

void Transfers::on_rail_progress() noexcept {
    while (RailSet::Record* const record = rails_.finished()) {
        if (!record->whole_operation) {
            end_piece(*record);
        } else if (is_atomic(record->verb)) {
            end_direct<std::uint64_t>(*record);
        } else {
            end_direct<void>(*record);
        }
    }
    if (!idle() || !context_.open()) context_.pump();
}

template <class T>
void Transfers::end_direct(RailSet::Record& record) noexcept {
    auto& slot = static_cast<Direct<T>&>(*direct_of(record));
    if (slot.ready()) {
        // It was cancelled, and nobody wants the result.
    } else if (record.status != Completion::succeeded) {
        ++context_.counters.failed;
        slot.fail(error_of(record));
    } else if constexpr (std::is_void_v<T>) {
        count(record.verb, record.size);
        slot.succeed();
    } else {
        count(record.verb, record.size);
        slot.succeed(record.previous);
    }
    rails_.retire();
    slot.lease.on_post_done();
    slot.lease.release();
    slot.release();
    context_.workload.on_direct_ended();
}

void Transfers::end_piece(RailSet::Record& record) noexcept {
    const std::optional<Error> error =
        record.status == Completion::succeeded ? std::nullopt : std::optional(error_of(record));
    rails_.retire();
    static_cast<Transfer*>(record.context)->on_piece_done(error ? &*error : nullptr, record.previous);
}

void Transfers::cancel_all() noexcept {
    rails_.for_each_record([](RailSet::Record& record) {
        if (OperationState* slot = direct_of(record)) slot->cancel(Errc::cancelled);
    });
}

void Transfers::add_to(ConnectionStats& stats) noexcept {
    rails_.for_each_record([&stats](RailSet::Record& record) {
        const OperationState* slot = direct_of(record);
        if (slot == nullptr) return;
        stats.operations_in_flight += slot->ready() ? 0 : 1;
        stats.operations_abandoned += record.memory.abandoned() ? 1 : 0;
        stats.bytes_held += record.memory.bytes_held();
    });
}

}  // namespace belay::detail
