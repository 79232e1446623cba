// The whole life of a direct operation: one request that the rail takes at once.
#include "connection/context.hpp"
#include "connection/leases/access.hpp"
#include "connection/transfers/transfers.hpp"

namespace belay::detail {

namespace {

using Record = RailSet::Record;

RemoteLease& lease_of(const Record& record) noexcept { return *static_cast<RemoteLease*>(record.context); }

/// Where a direct operation's result goes. A record keeps the slot of a copy, for its next lap of the ring.
template <class T>
class Slot final : public Outcome<T> {
public:
    Slot(Scheduler& scheduler, Record& record) noexcept : Outcome<T>(&scheduler), record_(record) {}
    static Slot* of(const Record& record) noexcept { return static_cast<Slot*>(record.slot.get()); }

    /// Returns false if a handle to the earlier operation still exists.
    bool try_reuse() noexcept {
        if (this->references() > 1) return false;
        this->reuse();
        return true;
    }

private:
    void on_cancel(Errc why) noexcept override {
        Context& context = lease_of(record_).context();
        context.count(&Counters::cancelled);
        context.count(&Counters::abandoned);
        record_.role = Record::other_operation;
        record_.memory.abandon();
        this->fail(context.error(why).with(Effect::unknown));
    }
    void on_detach() noexcept override {
        if (!this->ready()) record_.memory.abandon();
    }

    Record& record_;
};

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
    Region& region = storage.region();
    if (storage.has_abandoned_work()) return {};
    if (!region.ordinary() && !(!is_on_gpu(local) && rails_.traits().reaches(region) &&
                                (verb == Verb::write || region.writable()) &&
                                is_backed(local, segment.local_offset + segment.size)))
        return {};

    const Extent extent{range_of(local).start + segment.local_offset,
                        Internals::bytes(remote).offset + segment.remote_offset, segment.size};
    const Posted posted = rails_.post_copy({verb, lease->direct_key(), &region, extent});
    if (posted == Posted::pending) [[likely]]
        return begin_copy(local, *lease);
    if (posted == Posted::done) {
        on_copied(segment.size);
        count(verb, segment.size);
        context_.host().discard_in_bulk(local);
        return succeeded<void>(context_.host());
    }
    if (posted == Posted::declined || posted == Posted::interrupted) lease->decline_key();
    return posted == Posted::interrupted ? resume_interrupted(verb, local, remote, segment)
                                         : Operation<void>();
}

Operation<void> Transfers::begin_copy(Buffer& local, RemoteLease& lease) noexcept {
    Record& record = rails_.next();
    record.memory.keep(std::move(local));
    Slot<void>* const slot = Slot<void>::of(record);
    return begin_direct(record, slot != nullptr && slot->try_reuse() ? *slot : make_slot(record), lease);
}

Operation<std::uint64_t> Transfers::try_direct_atomic(const TransferPlan& plan) {
    const RemoteKey* const key = plan.lease->direct_key();
    if (key == nullptr || !key->has_atomics || !queue_.empty()) return {};
    const Extent word{{}, plan.lease_offset, sizeof(std::uint64_t)};
    const Posted posted = rails_.post({plan.verb, key, nullptr, {&word, 1}, plan.operand, plan.desired});
    if (posted == Posted::pending) {
        Record& record = rails_.next();
        record.slot = make_ref<Slot<std::uint64_t>>(context_.host(), record);
        return begin_direct(record, *Slot<std::uint64_t>::of(record), *plan.lease);
    }
    if (posted != Posted::done) return {};
    count(plan.verb, word.size);
    return succeeded<std::uint64_t>(context_.host(), rails_.next().previous);
}

// The first time, every record gets a slot, so that later operations allocate nothing.
Outcome<void>& Transfers::make_slot(Record& record) noexcept {
    const bool first = !std::exchange(slots_made_, true);
    for (Record& each : first ? rails_.ring() : std::span(&record, 1)) {
        if (!each.slot || &each == &record) each.slot = make_ref<Slot<void>>(context_.host(), each);
    }
    return *Slot<void>::of(record);
}

template <class T>
Operation<T> Transfers::begin_direct(Record& record, Outcome<T>& slot, RemoteLease& lease) noexcept {
    rails_.add(record, std::is_void_v<T> ? Record::awaited_copy : Record::other_operation, &lease);
    lease.retain();
    lease.on_post();
    context_.workload.on_direct_begun();
    return Operation<T>(Ref<Outcome<T>>(&slot));
}

[[gnu::flatten]] void Transfers::on_rail_progress() noexcept {
    for (Record* record = &rails_.oldest(); record->status != Completion::pending; record = record->next) {
        if (record->status == Completion::succeeded && record->role == Record::awaited_copy) [[likely]] {
            Slot<void>::of(*record)->succeed();
            count(record->verb, record->size);
            rails_.retire_copy(*record);
            end_direct(*record);
        } else {
            end_unusual(*record);
        }
    }
    rails_.on_retired();
    if (!idle() || !context_.open() || context_.workload.has_flushes()) resume_waiting_work();
}

void Transfers::resume_waiting_work() noexcept {
    context_.workload.finish_flushes();
    context_.pump();
}

void Transfers::end_direct(Record& record) noexcept {
    RemoteLease& lease = lease_of(record);
    context_.workload.on_direct_ended();
    lease.on_post_done();
    lease.release();
}

// Ends a piece of a Transfer, an atomic, or an operation that failed or was cancelled.
void Transfers::end_unusual(Record& record) noexcept {
    const std::optional<Error> error =
        record.status == Completion::succeeded ? std::nullopt : std::optional(error_of(record));
    rails_.retire();
    if (record.role == Record::piece)
        return static_cast<Transfer*>(record.context)
            ->on_piece_done(error ? &*error : nullptr, record.previous);

    const Ref<OperationState> slot = std::move(record.slot);
    if (!slot->ready() && error) {
        ++context_.counters.failed;
        slot->fail(*error);
    } else if (!slot->ready()) {
        count(record.verb, record.size);
        static_cast<Outcome<std::uint64_t>&>(*slot).succeed(record.previous);
    }
    end_direct(record);
}

void Transfers::cancel_all() noexcept {
    rails_.for_each_pending([](Record& record) {
        if (record.role != Record::piece) record.slot->cancel(Errc::cancelled);
    });
}

void Transfers::add_to(ConnectionStats& stats) noexcept {
    rails_.for_each_pending([&stats](Record& record) {
        if (record.role == Record::piece) return;
        stats.operations_in_flight += record.slot->ready() ? 0 : 1;
        stats.operations_abandoned += record.memory.abandoned() ? 1 : 0;
        stats.bytes_held += record.memory.bytes_held();
    });
}

}  // namespace belay::detail
