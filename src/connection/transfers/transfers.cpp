#include "connection/transfers/transfers.hpp"

#include "base/failure.hpp"
#include "connection/context.hpp"
#include "connection/leases/access.hpp"

namespace belay::detail {

namespace {

constexpr std::size_t transfers_fetched_ahead = 4;

}  // namespace

Transfers::Transfers(Context& context, Rail* rail, std::size_t credit)
    : notification_window(wire::Lane::notifications, credit, context.outbox, context.counters),
      context_(context),
      rails_(context.host(), rail, *this) {}

// ---- Transfers

Operation<void> Transfers::copy(Verb verb, Buffer local, const RemoteRegion& remote,
                                std::span<const Segment> segments,
                                std::optional<std::uint32_t> notification) {
    if (verb == Verb::write && queue_.empty() && !segments.empty())
        __builtin_prefetch(opaque_pointer(range_of(local).start + segments.front().local_offset));
    const TransferPlan plan{verb, remote_lease_of(remote), Internals::bytes(remote).offset, segments,
                            notification};
    SegmentList list(segments, range_of(local), Internals::bytes(remote));
    if (const std::optional<Error> error = check(plan, list, &local, remote.size()))
        return context_.refuse<void>(*error);
    return enqueue<void>(plan, std::move(list), std::move(local));
}

Operation<std::uint64_t> Transfers::atomic(Verb verb, const RemoteRegion& word, std::uint64_t operand,
                                           std::uint64_t desired) {
    const Segment segment{0, 0, sizeof(std::uint64_t)};
    const TransferPlan plan{
        verb, remote_lease_of(word), Internals::bytes(word).offset, {&segment, 1}, {}, operand, desired};
    SegmentList list(plan.segments, {VirtualAddress{}, segment.size}, Internals::bytes(word));
    if (const std::optional<Error> error = check(plan, list, nullptr, word.size()))
        return context_.refuse<std::uint64_t>(*error);
    Operation<std::uint64_t> direct = try_direct_atomic(plan);
    return Internals::state(direct) ? std::move(direct) : enqueue<std::uint64_t>(plan, std::move(list), {});
}

std::optional<Error> Transfers::check(const TransferPlan& plan, const SegmentList& segments,
                                      const Buffer* local, std::size_t remote_size) const {
    const bool fills_local = plan.verb == Verb::read;
    if (local != nullptr) {
        if (const Error* error = refusal(*local, fills_local, {})) return *error;
    }
    if (!allows(plan.lease->access(), plan.verb)) {
        const char* const copies = fills_local ? "reads" : "writes";
        return context_.error(Errc::access_denied,
                              fmt::format("the lease allows no {}",
                                          is_atomic(plan.verb) ? "atomics, which need Access::all" : copies));
    }
    const bool may_be_busy = local != nullptr && storage_of(*local).has_abandoned_work();
    // The segments are gone through again only to find what is wrong with them.
    for (const Segment& segment :
         segments.within_bounds() && !may_be_busy ? plan.segments.first(0) : plan.segments) {
        if (!fits(segment.remote_offset, segment.size, remote_size))
            return out_of_bounds("RemoteRegion", segment.remote_offset, segment.size, remote_size);
        if (local != nullptr && !fits(segment.local_offset, segment.size, local->size()))
            return out_of_bounds("Buffer", segment.local_offset, segment.size, local->size());
        if (!may_be_busy) continue;
        const Range part{segment.local_offset, segment.size};
        if (const Error* error = refusal(*local, fills_local, {&part, 1})) return *error;
    }
    if (is_atomic(plan.verb) && !plan.lease->may_be_aligned(plan.lease_offset))
        return context_.error(Errc::misaligned,
                              "an atomic needs a word that is aligned to 8 bytes at its owner");
    if (plan.lease->unusable()) return plan.lease->end_error();
    if (is_atomic(plan.verb) && plan.lease->on_gpu())
        return context_.error(Errc::unsupported, "atomics need host memory, and the lease is on a GPU");
    return std::nullopt;
}

template <class T>
Operation<T> Transfers::enqueue(const TransferPlan& plan, SegmentList segments, Buffer local) {
    auto transfer = make_ref<WorkOperation<T, Transfer>>(context_.host(), context_, *this, plan,
                                                         std::move(segments), std::move(local));
    making_.fetch_beyond(transfer.get());
    // Whatever the first in the queue is waiting for will have the connection pumped.
    const bool is_first = queue_.empty();
    queue_.push_back(*transfer);
    if (is_first) return context_.submit(std::move(transfer));
    context_.workload.add(*transfer);
    return submitted(std::move(transfer));
}

Operation<void> Transfers::resume_interrupted(Verb verb, Buffer& local, const RemoteRegion& remote,
                                              Segment segment) {
    const TransferPlan plan{.verb = verb,
                            .lease = remote_lease_of(remote),
                            .lease_offset = Internals::bytes(remote).offset,
                            .segments = {&segment, 1},
                            .partly_moved = true};
    SegmentList list(plan.segments, range_of(local), Internals::bytes(remote));
    return enqueue<void>(plan, std::move(list), std::move(local));
}

// The link is on the stack, so this neither pumps nor lets an owner's destructor run.
Operation<void> Transfers::read_message(Buffer contents, const RemoteRegion& remote) {
    const Segment whole{0, 0, contents.size()};
    const TransferPlan plan{.verb = Verb::read,
                            .lease = remote_lease_of(remote),
                            .lease_offset = 0,
                            .segments = {&whole, 1},
                            .counted = false};
    SegmentList list(plan.segments, range_of(contents), Internals::bytes(remote));
    auto read = make_ref<WorkOperation<void, Transfer>>(context_.host(), context_, *this, plan,
                                                        std::move(list), std::move(contents));
    queue_.push_front(*read);  // It touches nothing of the user's, whose transfers must not hold messages up.
    context_.workload.add(*read);
    return submitted(std::move(read));
}

void Transfers::register_slowly(const Buffer& local) {
    Region* const region = &region_of(local);
    if (region == registering_) return;
    SlowStep step = rails_.slow_registration(*region);
    if (!step) return context_.pump_soon();  // Another thread has just finished it.
    registering_ = region;
    Operation<void> registration = context_.host().slow_steps().run(std::move(step), local);
    std::move(registration).then([this, alive = Ref(&context_), region](const Result<void>& result) {
        if (registering_ != region || !context_.host().alive()) return;
        registering_ = nullptr;
        const bool still_waits =
            !queue_.empty() && queue_.front().local() && &region_of(queue_.front().local()) == region;
        if (!result && still_waits) queue_.front().on_registration_failed(result.error());
        context_.pump_soon();
    });
}

bool Transfers::step() {
    bool sent = !queue_.empty() && queue_.front().step();
    if (const Transfer* later = sent ? queue_.behind(transfers_fetched_ahead) : nullptr) {
        sending_.fetch_beyond(later);
        later->prefetch_data();
    }
    if (!flushes_.empty() && context_.replies.ready()) {
        flushes_.front().send_flush();
        sent = true;
    }
    return (!notifications_.empty() && step_notification()) || sent;
}

// ---- Notifications

bool Transfers::step_notification() {
    if (notifications_.front().halt_if_pointless()) return true;
    if (!context_.replies.ready() ||
        !notification_window.take_or_ask(wire::item_cost, context_.closed_here()))
        return false;
    notifications_.front().send_notification();
    return true;
}

// A notification must not overtake one that is waiting.
bool Transfers::may_notify_now() const noexcept {
    return deferred_notifications_ == 0 && notification_window.covers(wire::item_cost);
}

void Transfers::aim_immediates_at(wire::LeaseId lease) {
    if (std::exchange(immediate_target_, lease) == lease) return;
    context_.outbox.send(bytes_of(wire::AboutLease{.kind = wire::Kind::notify_target, .lease = lease}));
}

// One sweep serves all the recalls of a turn.
void Transfers::on_recall() noexcept {
    if (!notifications_.empty()) context_.host().schedule(sweep_);
}

void Transfers::drop_pointless_notifications() {
    notifications_.for_each([](Transfer& transfer) { transfer.halt_if_pointless(); });
    context_.pump_soon();
}

void Transfers::fail_waiting(const Error& error) noexcept {
    while (!notifications_.empty()) context_.give_up(notifications_.front(), error);
}

// ---- Completions

void Transfers::quiesce(const Error& error) noexcept {
    stop_error_ = error;
    rails_.quiesce();
}

Error Transfers::error_of(const Completion& completion) const {
    if (completion.status == Completion::not_repeated) {
        const char* const cause =
            "its rail failed, and it could not be repeated on another, as no atomic can";
        return context_.error(Errc::device_error, cause).with(Effect::unknown);
    }
    const Error cause = stop_error_ ? *stop_error_ : context_.error(Errc::device_error);
    return (completion.status == Completion::revoked ? cause.with(Errc::revoked) : cause)
        .with(Effect::unknown);
}

void Transfers::on_copied(std::size_t size) noexcept {
    bytes_copied_ += size;
    context_.host().spend_on_copy(size);
}

void Transfers::count(Verb verb, std::size_t size) noexcept {
    Counters& counters = context_.counters;
    if (verb == Verb::write) {
        ++counters.writes;
        counters.bytes_written += size;
    } else if (verb == Verb::read) {
        ++counters.reads;
        counters.bytes_read += size;
    } else {
        ++counters.atomics;
    }
}

}  // namespace belay::detail
