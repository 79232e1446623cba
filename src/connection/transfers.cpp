#include "connection/transfers.hpp"

#include "base/failure.hpp"
#include "connection/access.hpp"
#include "connection/session.hpp"

namespace belay::detail {

namespace {

BELAY_RARE Error not_allowed(const Session& session, Verb verb) {
    const char* const copies = verb == Verb::write ? "writes" : "reads";
    return session.error(
        Errc::access_denied,
        fmt::format("the lease allows no {}", is_atomic(verb) ? "atomics, which need Access::all" : copies));
}

}  // namespace

Transfers::Transfers(Session& session, std::size_t credit)
    : notification_window(wire::Lane::notifications, credit, session.outbox, session.counters),
      session_(session) {}

Operation<void> Transfers::copy(Verb verb, Buffer&& local, const RemoteRegion& remote,
                                std::span<const Segment> segments,
                                std::optional<std::uint32_t> notification) {
    const TransferPlan plan{verb, borrowing_of(remote), Internals::bytes(remote).offset, segments,
                            notification};
    return submit<void>(plan, &local, remote.size());
}

Operation<std::uint64_t> Transfers::atomic(Verb verb, const RemoteRegion& word, std::uint64_t operand,
                                           std::uint64_t desired) {
    const Segment segment{0, 0, sizeof(std::uint64_t)};
    const TransferPlan plan{
        verb, borrowing_of(word), Internals::bytes(word).offset, {&segment, 1}, {}, operand, desired};
    return submit<std::uint64_t>(plan, nullptr, word.size());
}

template <class T>
Operation<T> Transfers::submit(const TransferPlan& plan, Buffer* local, std::size_t remote_size) {
    if (std::optional<Error> error = check(plan, local, remote_size))
        return session_.refuse<T>(std::move(*error));
    Operation<T> posted = post_at_once<T>(plan, local);
    if (Internals::state(posted)) return posted;
    return enqueue<T>(plan, local);
}

std::optional<Error> Transfers::check(const TransferPlan& plan, const Buffer* local,
                                      std::size_t remote_size) const {
    const bool fills_local = plan.verb == Verb::read;
    if (local != nullptr) {
        if (const Error* error = refusal(*local, fills_local, {})) return *error;
    }
    if (!allows(plan.region->access(), plan.verb)) return not_allowed(session_, plan.verb);
    const bool may_be_busy = local != nullptr && storage_of(*local).has_abandoned_work();
    for (const Segment& segment : plan.segments) {
        if (!fits(segment.remote_offset, segment.size, remote_size)) {
            return out_of_bounds("RemoteRegion", segment.remote_offset, segment.size, remote_size);
        }
        if (local != nullptr && !fits(segment.local_offset, segment.size, local->size())) {
            return out_of_bounds("Buffer", segment.local_offset, segment.size, local->size());
        }
        if (!may_be_busy) continue;
        const Range part{segment.local_offset, segment.size};
        if (const Error* error = refusal(*local, fills_local, {&part, 1})) return *error;
    }
    if (is_atomic(plan.verb) && !plan.region->may_be_aligned(plan.region_offset)) {
        return session_.error(Errc::misaligned,
                              "an atomic needs a word that is aligned to 8 bytes at its owner");
    }
    if (plan.region->unusable()) return session_.error(Errc::revoked);
    return std::nullopt;
}

// The short way, for one piece that the link can take now. An empty handle means that nothing has moved.
template <class T>
Operation<T> Transfers::post_at_once(const TransferPlan& plan, Buffer* local) {
    if (plan.segments.size() != 1 || plan.notification || !queue_.empty() || checked_writes_ > 0) return {};
    const Segment segment = plan.segments.front();
    Link& link = session_.link();
    Import* target = plan.region->import_for(plan.verb);
    if (target == nullptr || plan.region->pages() != nullptr) return {};
    if (segment.size == 0 || segment.size > link.limits().max_request_bytes) return {};

    const Extent extent{local != nullptr ? memory_of(*local).data() + segment.local_offset : nullptr,
                        plan.region_offset + segment.remote_offset, segment.size};
    const NativeRequest request{plan.verb,    target,       local != nullptr ? &region_of(*local) : nullptr,
                                {&extent, 1}, plan.operand, plan.desired};
    // Nothing may fail once a device has the request.
    Ref<SinglePostOperation<T>> work;
    if (!link.limits().posts_are_synchronous) {
        posted_.make_room();
        work = make_ref<SinglePostOperation<T>>(session_.host(), session_, plan.verb);
        if (local != nullptr) work->hold(std::move(*local), segment);
    }
    const Posted posted = link.try_post(request);
    if (posted.status == Posted::pending) {
        session_.workload.add(*work);
        work->begin(*plan.region, segment.size);
        return submitted(std::move(work));
    }
    if (work && local != nullptr) *local = work->give_back();
    if (posted.status == Posted::revoked) return session_.refuse<T>(session_.error(Errc::revoked));
    if (posted.status == Posted::declined) plan.region->decline_import();
    if (posted.status != Posted::done) return {};
    on_copied(segment.size);
    count(plan.verb, segment.size);
    if constexpr (std::is_void_v<T>) {
        return succeeded<T>(session_.host());
    } else {
        return succeeded<T>(session_.host(), posted.previous);
    }
}

template <class T>
Operation<T> Transfers::enqueue(TransferPlan plan, Buffer* local) {
    auto transfer = make_ref<WorkOperation<T, Transfer>>(session_.host(), session_, plan,
                                                         local != nullptr ? std::move(*local) : Buffer());
    queue_.push_back(*transfer);
    return session_.submit(std::move(transfer));
}

bool Transfers::step() {
    const bool sent = !queue_.empty() && queue_.front().step();
    return (!notifications_.empty() && step_notification()) || sent;
}

bool Transfers::step_notification() {
    if (!session_.requester.ready() ||
        !notification_window.take_or_ask(wire::item_cost, session_.closing())) {
        return false;
    }
    notifications_.front().send_notification();
    return true;
}

void Transfers::on_native_done(std::uint64_t previous) {
    OneSided& oldest = *posted_.front();
    posted_.pop_front();
    oldest.on_native_done(previous);
}

void Transfers::drop_pointless_notifications() {
    notifications_.for_each([this](Transfer& transfer) {
        if (transfer.pointless()) transfer.halt(session_.error(Errc::revoked));
    });
}

void Transfers::fail_waiting(const Error& error) noexcept {
    while (!notifications_.empty()) session_.give_up(notifications_.front(), error);
}

void Transfers::halt_all(const Error& error) {
    for (OneSided* operation : posted_) operation->halt_if_unfinished(error);
}

void Transfers::on_link_stopped(const Error* error) noexcept {
    OneSided* oldest = posted_.empty() ? nullptr : posted_.front();
    for (; !posted_.empty(); posted_.pop_front()) posted_.front()->on_link_stopped();
    if (oldest != nullptr && error != nullptr) oldest->fail(*error);
}

void Transfers::on_copied(std::size_t size) noexcept {
    constexpr std::size_t bytes_per_await = 16 * kibibyte;
    bytes_copied_ += size;
    session_.host().spend(static_cast<std::int64_t>(size / bytes_per_await));
}

void Transfers::aim_immediates_at(wire::LeaseId lease) {
    if (std::exchange(immediate_target_, lease) == lease) return;
    session_.outbox.send(bytes_of(wire::AboutLease{.kind = wire::Kind::notify_target, .lease = lease}));
}

// None may overtake one that is waiting.
bool Transfers::take_notification_credit() noexcept {
    return deferred_notifications_ == 0 && notification_window.try_take(wire::item_cost);
}

void Transfers::count(Verb verb, std::size_t size) noexcept {
    Counters& counters = session_.counters;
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
