#include "connection/leases/owned_lease.hpp"

#include "base/failure.hpp"
#include "base/leak.hpp"
#include "base/log.hpp"
#include "connection/context.hpp"
#include "connection/leases/lender.hpp"
#include "connection/leases/remote_lease.hpp"

namespace belay::detail {

namespace {

Range outer_bounds(std::span<const Range> runs) noexcept {
    if (runs.empty()) return {};
    std::size_t first = runs.front().offset;
    std::size_t last = 0;
    for (const Range& run : runs) {
        first = std::min(first, run.offset);
        last = std::max(last, run.offset + run.size);
    }
    return {first, last - first};
}

Error mixed_atomics() {
    return {Errc::unsupported,
            "this memory is already lent for atomics that another device or the processor performs, "
            "and the two would not be atomic against each other; use Path::checked for all its leases"};
}

}  // namespace

template <class Memory>
OwnedLease::OwnedLease(Lender& lender, Token token, Memory memory, LeaseOptions options, Keeper keeper)
    : context_(&lender.context()),
      lender_(lender),
      token_(token),
      keeper_(keeper),
      access_(options.access),
      memory_(std::move(memory), access_ != Access::read),
      outer_(outer_bounds(pages().runs())),
      expiry_(context_->host().deadline_after(options.lifetime)),
      notifications_(context_->host(), *this, &lender.notification_window) {
    staged_ = memory_.stage(*context_, progress_job_);
    export_key(options.path);
    const void* domain = key_ && key_->has_atomics ? key_->atomic_domain : nullptr;
    if (allows_atomics() && !atomics_.acquire(domain, memory_.start(), pages().runs()))
        mixed_atomics().raise();
    key_is_away_ = key_ && key_->slow_step;
    if (key_is_away_) run_slow_step();
    context_->host().start(timer_, expiry_);
}

template OwnedLease::OwnedLease(Lender&, Token, LentMemory::Pages, LeaseOptions, Keeper);
template OwnedLease::OwnedLease(Lender&, Token, std::span<const Buffer>, LeaseOptions, Keeper);

OwnedLease::~OwnedLease() = default;

void OwnedLease::export_key(Path path) {
    const Path allowed = context_->host().options().path;
    if (path == Path::automatic) path = allowed;
    Rail* const rail = lender_.rail();
    const bool emulated = rail != nullptr && rail->traits().emulated;
    if (path == Path::checked || (path == Path::automatic && emulated)) return;

    const auto refuse_if_insisting = [&](std::string_view reason) {
        if (path != Path::native) return;
        raise(Errc::unsupported, "Path::native is impossible on {}, as {}; Path::checked works everywhere",
              context_->info().transport, reason);
    };
    if (allowed == Path::checked) return refuse_if_insisting("Options::path forbids it");
    if (pages().runs().size() > wire::max_page_runs)
        return refuse_if_insisting("the lease has too many pages");
    if (rail == nullptr) return refuse_if_insisting("it has no native one-sided operations");
    if (memory_.region() == nullptr) return refuse_if_insisting("the buffers are of several allocations");
    Region& region = *memory_.region();
    if (!rail->traits().reaches(region)) {
        return refuse_if_insisting(staged_ ? "it cannot reach this GPU's memory"
                                           : "it cannot register read-only memory");
    }
    if (staged_ && !context_->outbox.peer_has(wire::gpu_memory))
        return refuse_if_insisting("a peer of version 0.1 cannot reach GPU memory");

    std::unique_ptr<ExportedKey> key;
    try {
        key = rail->export_key(region, {memory_.start() + outer_.offset, outer_.size},
                               access_ == Access::all && staged_ ? Access::read_write : access_);
    } catch (const Exception& exception) {
        if (exception.code() != Errc::unsupported) throw;
        return refuse_if_insisting(cause_of(exception.error()));
    }
    // Checked atomics need no more of the owner than emulated ones would.
    if (allows_atomics() && !key->has_atomics && !emulated)
        refuse_if_insisting("the transport has no atomics for this memory");
    key_ = std::move(key);
    lender_.making_keys.fetch_beyond(key_.get());
    key_->on_progress = &progress_job_;
    fence_ = key_->kind.value_or(rail->traits().fence);
    needs_flush_ = staged_ && access_ != Access::read &&
                   rail->traits().gpu_path == RailTraits::GpuPath::nic && staged_->needs_nic_flush();
    insists_on_key_ = path == Path::native && keeper_ != Keeper::message;
}

void OwnedLease::run_slow_step() {
    const bool registers = state_ == State::active;
    context_->host()
        .slow_steps()
        .run(std::exchange(key_->slow_step, {}), memory_.first_buffer())
        .then([self = Ref(this), registers](const Result<void>& result) {
            if (!self->context_->host().alive()) return;
            registers ? self->on_registered(result) : self->on_progress();
        });
}

// The lease goes on meanwhile, and whether or not this succeeds.
void OwnedLease::run_later_step() {
    has_later_step_ = true;
    context_->host()
        .slow_steps()
        .run(std::exchange(key_->slow_step, {}), memory_.first_buffer())
        .then([self = Ref(this)](const Result<void>& result) {
            if (!self->context_->host().alive()) return;
            self->has_later_step_ = false;
            if (self->key_) self->key_->on_slow_step_over(result.has_value());
        });
}

// The claim goes at once, so that other leases whose device has failed can have the processor too.
void OwnedLease::on_atomics_halted() noexcept {
    if (atomics_unclaimed_ || atomics_.domain() == nullptr || !key_ || key_->has_atomics) return;
    atomics_.release();
    atomics_unclaimed_ = true;
}

bool OwnedLease::takes_checked_atomics() {
    on_atomics_halted();
    if (atomics_unclaimed_) atomics_unclaimed_ = !atomics_.acquire(nullptr, memory_.start(), pages().runs());
    return atomics_.domain() == nullptr && !staged_;
}

void OwnedLease::on_registered(const Result<void>& result) noexcept {
    key_is_away_ = false;
    if (const std::optional<Error> error =
            result || state_ != State::active ? std::nullopt : fall_back(result.error()))
        give_up(*error);
    on_progress();
}

void OwnedLease::give_up(const Error& error) noexcept {
    prepares_.fail(error);
    if (waiting_offer != nullptr) waiting_offer->fail(error);
    end(LeaseEnd::revoked);
}

// Takes the checked path, or returns why not. A shortage is an error only if somebody is there to hear it.
std::optional<Error> OwnedLease::fall_back(const Error& cause) noexcept {
    const bool unpinnable = cause.code() == Errc::unsupported;
    const bool offer_is_awaited = waiting_offer != nullptr && !waiting_offer->detached();
    if (insists_on_key_ || (!unpinnable && (prepares_.awaited() || offer_is_awaited)))
        return cause.with(Effect::none);
    if (!unpinnable) log(LogLevel::warning, "a lease takes the checked path: {}", cause_of(cause));
    key_.reset();
    needs_flush_ = false;
    fence_ = Fence::owner;
    atomics_.release();
    if (allows_atomics() && !atomics_.acquire(nullptr, memory_.start(), pages().runs()))
        return mixed_atomics();
    return std::nullopt;
}

void OwnedLease::on_progress() noexcept {
    const Ref<OwnedLease> alive(this);
    if (const Error* error = state_ == State::active && staged_ ? staged_->error() : nullptr) {
        if (!producing()) log(LogLevel::warning, "revoking a lease: {}", cause_of(*error));
        give_up(*error);
    }
    if (!preparing()) prepares_.succeed();
    on_atomics_halted();
    if (state_ == State::active && key_ && key_->slow_step && !key_is_away_) run_later_step();
    if (state_ == State::active) return context_->pump_soon();
    // A step that has failed is tried again by the timer, and not at once.
    if (state_ == State::ended && fence_all()) finish();
}

Operation<void> OwnedLease::when_prepared() {
    return preparing() ? prepares_.wait(context_->host(), true) : succeeded<void>(context_->host());
}

bool OwnedLease::usable() noexcept {
    if (state_ == State::active && expiry_ != never && context_->host().now() >= expiry_)
        end(LeaseEnd::expired);
    return state_ == State::active;
}

void OwnedLease::on_truncated() noexcept {
    log(LogLevel::warning, "revoking a lease: its memory is a mapped file that has shrunk (peer {} over {})",
        context_->info().peer, context_->info().transport);
    truncated_ = true;
    end(LeaseEnd::revoked);
}

std::uint32_t OwnedLease::recall_cause() const noexcept {
    if (!context_->outbox.peer_has(wire::lease_ends)) return 0;
    if (truncated_) return wire::AboutLease::truncated;
    return how_ == LeaseEnd::expired ? wire::AboutLease::expired : 0U;
}

void OwnedLease::grant(std::uint32_t flags) {
    const std::uintptr_t address = number_of(memory_.start() + outer_.offset);
    wire::Grant grant{.flags = flags,
                      .lease = id(),
                      .size = pages().size(),
                      .exposed_size = outer_.size,
                      .access = static_cast<std::uint32_t>(access_),
                      .misalignment = static_cast<std::uint32_t>(address % sizeof(std::uint64_t))};
    std::span<const Range> runs = pages().runs();
    if (runs.size() > 1) grant.flags |= wire::Grant::scattered;
    if (expiry_ != never && context_->outbox.peer_has(wire::lease_ends))
        grant.flags |= wire::Grant::has_lifetime;
    if (staged_ && context_->outbox.peer_has(wire::gpu_memory)) grant.flags |= wire::Grant::on_gpu;
    if (needs_flush_) grant.flags |= wire::Grant::needs_flush;

    if (const std::optional<PackedKey> key = key_ ? key_->pack() : std::nullopt) {
        grant.flags |= wire::Grant::has_key;
        grant.key = *key;
        while ((grant.flags & wire::Grant::scattered) != 0 && !runs.empty()) {
            wire::WithRanges<wire::Pages> frame;
            for (; !runs.empty() && !frame.full(); runs = runs.subspan(1))
                frame.add({runs.front().offset - outer_.offset, runs.front().size});
            context_->outbox.send_control(frame.finish({}));
        }
    }
    context_->outbox.send_control(bytes_of(grant));
    granted_ = true;
    opens_.succeed();
}

void OwnedLease::notify(std::uint32_t value) {
    Inbox<std::uint32_t>& inbox = keeper_ == Keeper::user ? notifications_ : lender_.notifications;
    inbox.push(std::uint32_t{value}, wire::item_cost, keeper_ == Keeper::call ? id() : 0);
}

void OwnedLease::on_release(bool unopened) noexcept {
    granted_ = false;
    if (state_ == State::ended) return try_fence();
    declined_ = unopened && keeper_ == Keeper::message;
    if (declined_) return end(LeaseEnd::revoked);
    if (!unopened || left_to_peer_) end(LeaseEnd::released);
}

void OwnedLease::on_hand_back() noexcept {
    handed_back_ = returning_ = state_ == State::active && keeper_ != Keeper::message;
    if (returning_) lender_.on_returning();
    on_release(false);
}

void OwnedLease::end(LeaseEnd how) noexcept {
    if (state_ != State::active) return;
    state_ = State::ended;
    how_ = how;
    switch (how) {
        case LeaseEnd::released: notifications_.finish(context_->error(Errc::revoked)); break;
        case LeaseEnd::disconnected: notifications_.finish(context_->end_error()); break;
        case LeaseEnd::expired: notifications_.discard(lease_expired(*context_)); break;
        default: notifications_.discard(context_->error(Errc::revoked));
    }

    opens_.succeed();
    prepares_.succeed();
    lender_.on_ended(*this);
    if ((key_ || staged_) && !granted_ && how != LeaseEnd::released)
        context_->pump_soon();  // An answer may wait for it to be ready.
    if (staged_) staged_->stop_awaiting_producers();

    // This is all the fence that the checked path needs for host memory.
    context_->outbox.reclaim(this);
    if (granted_)
        context_->outbox.send_control(bytes_of(wire::AboutLease{wire::Kind::recall, recall_cause(), id()}));
    try_fence();
}

void OwnedLease::on_disconnect() noexcept {
    if (keeper_ == Keeper::message && context_->state() == ConnectionState::closing) return;
    const bool link_stopped = context_->state() >= ConnectionState::quiescing;
    if (link_stopped) overdue_ = TimePoint::min();
    if (state_ == State::active) return end(LeaseEnd::disconnected);
    if (link_stopped) try_fence();
}

void OwnedLease::on_timer() noexcept {
    if (state_ == State::active) return end(LeaseEnd::expired);
    // The grace starts only now, when the loop has had a turn to send the recall.
    if (overdue_ == never)
        overdue_ = context_->host().deadline_after(context_->host().options().revoke_grace);
    try_fence();
}

void OwnedLease::try_fence() noexcept {
    if (fence_all()) return finish();
    if (key_ && key_->slow_step) run_slow_step();
    // A borrower lets go when it likes, which must not take the memory from an owner that is reading it.
    if (granted_) memory_.abandon();
    context_->host().start_after(timer_, fence_backoff_.next());
}

bool OwnedLease::fence_all() noexcept {
    if (key_ && fence_key()) key_.reset();
    return (!staged_ || staged_->let_go()) && !key_;
}

bool OwnedLease::fence_key() noexcept {
    // The step holds the memory, which must count against the peer's limit for that long.
    if ((key_is_away_ || has_later_step_) && charge_ > 0) return false;
    const TimePoint now = granted_ ? context_->host().now() : TimePoint();
    ExportedKey::Peer peer = ExportedKey::Peer::released;
    if (granted_) peer = now >= overdue_ ? ExportedKey::Peer::overdue : ExportedKey::Peer::holds_key;
    if (peer == ExportedKey::Peer::overdue && overdue_ != TimePoint::min()) on_grace_over();
    return key_->fence(peer);
}

void OwnedLease::on_grace_over() noexcept {
    if (std::exchange(forced_, true)) return;
    context_->count(&Counters::forced_fences);
    log(LogLevel::warning,
        "forcing a fence: a lease of {} bytes was not let go within Options::revoke_grace (peer {} over {})",
        pages().size(), context_->info().peer, context_->info().transport);
}

void OwnedLease::finish() noexcept {
    const Ref<OwnedLease> alive(this);
    state_ = State::fenced;
    timer_.stop();
    progress_job_.unlink();
    flush_nic_writes();
    atomics_.release();

    memory_.release([this](Buffer memory) {
        const std::size_t charge = std::exchange(charge_, 0);
        if (handed_back_ && !lender_.returned.discarding())
            return lender_.returned.push(std::move(memory), charge, id());
        context_->account.refund(charge);
        context_->host().discard(std::move(memory));
    });
    if (returning_) lender_.on_returned();
    if (Work* const send = std::exchange(message, nullptr)) {
        // Otherwise the send goes on in frames, or is about to be interrupted with the rest.
        const bool has_failed =
            message_interrupted || (!declined_ && context_->state() <= ConnectionState::closing);
        if (released()) {
            send->succeed();
        } else if (has_failed) {
            send->fail(context_->end_error());
        }
        context_->pump_soon();
    }
    revokes_.succeed();
    ends_.succeed(how_);
    lender_.on_fenced(*this);
}

void OwnedLease::leak() noexcept {
    log(LogLevel::error,
        "leaking a lease of {} bytes on purpose: the worker is going, and it cannot be fenced (peer {} over "
        "{})",
        pages().size(), context_->info().peer, context_->info().transport);
    timer_.stop();
    progress_job_.unlink();
    unlink();
    retain();
    leak_on_purpose(this);
}

Operation<void> OwnedLease::revoke() {
    end(LeaseEnd::revoked);
    notifications_.discard(context_->error(Errc::revoked));
    if (state_ == State::fenced) return succeeded<void>(context_->host());
    memory_.abandon();
    return revokes_.wait(context_->host(), true);
}

Operation<LeaseEnd> OwnedLease::ended() {
    if (state_ == State::fenced) return succeeded<LeaseEnd>(context_->host(), how_);
    return ends_.wait(context_->host(), true);
}

bool OwnedLease::renew(Duration lifetime) {
    if (!usable()) return false;
    expiry_ = context_->host().deadline_after(lifetime);
    timer_.stop();
    context_->host().start(timer_, expiry_);
    return true;
}

Operation<void> OwnedLease::when_opened() {
    return granted_ || state_ != State::active ? succeeded<void>(context_->host())
                                               : opens_.wait(context_->host());
}

void OwnedLease::leave_to_peer() noexcept {
    left_to_peer_ = true;
    if (!granted_) end(LeaseEnd::released);
}

void OwnedLease::on_handle_dropped() noexcept {
    lender_.dropping.fetch_beyond(this);
    end(LeaseEnd::revoked);
    notifications_.discard(context_->error(Errc::revoked));
    if (std::exchange(handed_back_, false)) {
        while (lender_.returned.try_take_entry(TagFilter{id()})) {
        }
    }
    context_->host().release_owners();
}

}  // namespace belay::detail
