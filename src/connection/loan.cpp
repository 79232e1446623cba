#include "connection/loan.hpp"

#include "base/failure.hpp"
#include "base/log.hpp"
#include "connection/session.hpp"

#include <atomic>

namespace belay::detail {

namespace {

using namespace std::chrono_literals;

// A peer that is in the middle of a direct copy does not say when it is out.
constexpr Duration first_fence_retry = 50us;
constexpr Duration longest_fence_retry = 20ms;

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

}  // namespace

Loan::Loan(Session& session, Token token, Buffer memory, PageTable pages, LeaseOptions options, Keeper keeper)
    : session_(&session),
      token_(token),
      keeper_(keeper),
      access_(options.access),
      pages_(std::move(pages)),
      outer_(outer_bounds(pages_.runs())),
      expiry_(session.host().deadline_after(options.lifetime)),
      timer_([this] { on_timer(); }),
      notifications_(session.host(), *this, &session.lender.notification_window) {
    claim_.hold(std::move(memory), access_ != Access::read, pages_.runs());
    expose(options.path);
    const void* domain = exposure_ && exposure_->has_atomics() ? exposure_->atomic_domain() : nullptr;
    if (access_ == Access::all && !atomics_.acquire(domain, base(), pages_.runs())) {
        failure(Errc::unsupported,
                "this memory is already lent for atomics that another device or the processor performs, "
                "and the two would not be atomic against each other; use Path::checked for all its leases")
            .raise();
    }
    session.host().start(timer_, expiry_);
}

Loan::~Loan() = default;

void Loan::expose(Path path) {
    const Path allowed = session_->host().options().path;
    if (path == Path::automatic) path = allowed;
    const bool emulated = session_->link().limits().native_is_emulated;
    if (path == Path::checked || (path == Path::automatic && emulated)) return;

    const auto refuse_if_insisting = [&](std::string_view reason) {
        if (path != Path::native) return;
        failure(Errc::unsupported, "Path::native is impossible on {}, as {}; Path::checked works everywhere",
                session_->info().transport, reason)
            .raise();
    };
    if (allowed == Path::checked) return refuse_if_insisting("Options::path forbids it");
    if (pages_.runs().size() > wire::max_page_runs)
        return refuse_if_insisting("the lease has too many pages");

    auto exposure =
        session_->link().expose(region_of(claim_.buffer()), {base() + outer_.offset, outer_.size}, access_);
    if (!exposure) {
        if (exposure.error().code() != Errc::unsupported) exposure.error().raise();
        return refuse_if_insisting(cause_of(exposure.error()));
    }
    // Checked atomics need no more of the owner than emulated ones would.
    if (access_ == Access::all && !(*exposure)->has_atomics() && !emulated) {
        refuse_if_insisting("the transport has no atomics for this memory");
    }
    exposure_ = std::move(*exposure);
    native_ = true;
}

bool Loan::usable() noexcept {
    if (state_ == State::active && expiry_ != never && session_->host().now() >= expiry_)
        end(LeaseEnd::expired);
    return state_ == State::active;
}

void Loan::grant(bool offered) {
    const auto address = reinterpret_cast<std::uintptr_t>(base() + outer_.offset);
    wire::Grant grant{.flags = offered ? wire::Grant::offered : 0U,
                      .lease = id(),
                      .size = pages_.size(),
                      .exposed_size = outer_.size,
                      .access = static_cast<std::uint32_t>(access_),
                      .misalignment = static_cast<std::uint32_t>(address % sizeof(std::uint64_t))};
    std::span<const Range> runs = pages_.runs();
    if (runs.size() > 1) grant.flags |= wire::Grant::scattered;

    if (const std::optional<NativeKey> key = exposure_ ? exposure_->hand_out() : std::nullopt) {
        grant.flags |= wire::Grant::has_key;
        grant.key = *key;
        while ((grant.flags & wire::Grant::scattered) != 0 && !runs.empty()) {
            wire::WithRanges<wire::Pages> frame;
            for (; !runs.empty() && !frame.full(); runs = runs.subspan(1)) {
                frame.add({runs.front().offset - outer_.offset, runs.front().size});
            }
            session_->outbox.send_control(frame.finish({}));
        }
    }
    session_->outbox.send_control(bytes_of(grant));
    granted_ = true;
}

void Loan::notify(std::uint32_t value) {
    Inbox<std::uint32_t>& inbox = keeper_ == Keeper::user ? notifications_ : session_->lender.notifications;
    inbox.push(std::uint32_t{value}, wire::item_cost);
}

void Loan::on_release(bool unopened) noexcept {
    granted_ = false;
    if (state_ == State::ended) return try_fence();
    if (!unopened) end(LeaseEnd::released);
}

void Loan::on_hand_back() noexcept {
    handed_back_ = state_ == State::active;
    on_release(false);
}

void Loan::end(LeaseEnd how) noexcept {
    if (state_ != State::active || session_->host().inherited()) return;
    state_ = State::ended;
    how_ = how;
    switch (how) {
        case LeaseEnd::released: notifications_.finish(revoked_error()); break;
        case LeaseEnd::disconnected: notifications_.finish(session_->end_error()); break;
        default: notifications_.discard(revoked_error());
    }

    session_->lender.on_ended(*this);

    // This is all the fence that the checked path needs.
    session_->outbox.reclaim(this);
    if (granted_) {
        session_->outbox.send_control(bytes_of(wire::AboutLease{.kind = wire::Kind::recall, .lease = id()}));
    }
    try_fence();
}

void Loan::on_disconnect() noexcept {
    overdue_ = TimePoint::min();
    if (state_ == State::active) return end(LeaseEnd::disconnected);
    try_fence();
}

void Loan::on_timer() noexcept {
    if (state_ == State::active) return end(LeaseEnd::expired);
    // The grace starts only now, when the loop has had a turn to send the recall.
    if (overdue_ == never)
        overdue_ = session_->host().deadline_after(session_->host().options().revoke_grace);
    try_fence();
}

void Loan::try_fence() noexcept {
    if (!exposure_) return finish();
    const TimePoint now = granted_ ? session_->host().now() : TimePoint();
    Exposure::Peer peer = Exposure::Peer::let_go;
    if (granted_) peer = now >= overdue_ ? Exposure::Peer::overdue : Exposure::Peer::holds_key;
    if (peer == Exposure::Peer::overdue && overdue_ != TimePoint::min()) on_grace_over();
    if (exposure_->fence(peer)) return finish();

    claim_.abandon();
    retry_interval_ = std::clamp(2 * retry_interval_, first_fence_retry, longest_fence_retry);
    session_->host().start_after(timer_, retry_interval_);
}

void Loan::on_grace_over() noexcept {
    if (std::exchange(forced_, true)) return;
    session_->count(&Counters::forced_fences);
    log(LogLevel::warning,
        "forcing a fence: a lease of {} bytes was not let go within Options::revoke_grace (peer {} over {})",
        pages_.size(), session_->info().peer, session_->info().transport);
}

void Loan::finish() noexcept {
    const Ref<Loan> alive(this);
    state_ = State::fenced;
    timer_.stop();
    exposure_.reset();
    atomics_.release();

    Buffer memory = claim_.release();
    Inbox<Buffer>& returned = session_->lender.returned;
    if (handed_back_ && !returned.discarding()) {
        returned.push(std::move(memory), charge_, id());
    } else {
        session_->account.refund(charge_);
        session_->host().discard(std::move(memory));
    }
    revokes_.succeed();
    ends_.succeed(how_);
    session_->lender.on_fenced(*this);
}

void Loan::leak() noexcept {
    log(LogLevel::error,
        "leaking a lease of {} bytes on purpose: the worker is going, and it cannot be fenced (peer {} over "
        "{})",
        pages_.size(), session_->info().peer, session_->info().transport);
    timer_.stop();
    unlink();
    // Kept within reach, so that leak checkers know that it is meant.
    static std::atomic<Loan*> last_leaked{nullptr};
    retain();
    leaked_before_ = last_leaked.exchange(this);
}

Operation<void> Loan::revoke() {
    end(LeaseEnd::revoked);
    notifications_.discard(revoked_error());
    if (state_ == State::fenced) return succeeded<void>(session_->host());
    return revokes_.wait(session_->host(), true);
}

Operation<LeaseEnd> Loan::ended() {
    if (state_ == State::fenced) return succeeded<LeaseEnd>(session_->host(), how_);
    return ends_.wait(session_->host(), true);
}

void Loan::on_handle_dropped() noexcept {
    if (session_->host().inherited()) return;
    end(LeaseEnd::revoked);
    notifications_.discard(revoked_error());
    if (std::exchange(handed_back_, false)) static_cast<void>(session_->lender.returned.withdraw(id()));
    session_->host().release_owners();
}

Error Loan::revoked_error() const noexcept { return session_->error(Errc::revoked); }

}  // namespace belay::detail
