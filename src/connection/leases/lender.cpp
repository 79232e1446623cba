#include "connection/leases/lender.hpp"

#include "base/failure.hpp"
#include "connection/context.hpp"
#include "connection/leases/access.hpp"

namespace belay::detail {

namespace {

void check_lease_options(const LeaseOptions& options) {
    if (!well_formed(options)) raise(Errc::invalid_argument, "LeaseOptions has no such access or path");
}

PageTable checked_pages(std::span<const Range> pages, std::size_t limit) {
    PageTable table;
    for (const Range& page : pages) {
        if (!fits(page.offset, page.size, limit) || !fits(table.size(), page.size, SIZE_MAX)) {
            raise(Errc::out_of_bounds, "page {}, {} bytes at offset {}, does not fit in a Buffer of {} bytes",
                  &page - pages.data(), page.size, page.offset, limit);
        }
        table.append(page);
    }
    return table;
}

}  // namespace

class Lender::Offer : public Work {
public:
    Offer(Context& context, OperationState& operation, Ref<OwnedLease> lease) noexcept
        : Work(context, operation), lease(std::move(lease)) {
        this->lease->waiting_offer = this;
    }

    Ref<OwnedLease> lease;

private:
    void let_go() noexcept override {
        lease->waiting_offer = nullptr;
        if (!started()) lease->end(LeaseEnd::revoked);
        lease = {};
    }
};

/// Waits for a long registration, or for the kernels that fill the memory. Cancelling drops the lease.
class Lender::Lending final : public Outcome<Lease> {
public:
    Lending(Context& context, Lease lease) noexcept : Outcome(&context.host()), lease_(std::move(lease)) {}

    void on_prepared(const Result<void>& result) noexcept {
        Lease lease = std::move(lease_);
        if (ready()) return;
        Context& context = owned_lease_of(lease)->context();
        if (result && context.open()) return succeed(std::move(lease));
        context.count(&Counters::failed);
        fail(result ? context.end_error() : result.error());
    }

private:
    void on_cancel(Errc why) noexcept override {
        owned_lease_of(lease_)->context().count(&Counters::cancelled);
        owned_lease_of(lease_)->end(LeaseEnd::revoked);
        fail(Error(why));
    }

    Lease lease_;
};

Lender::Lender(Context& context, Rail* rail, std::size_t credit)
    : offer_window(wire::Lane::offers, credit, context.outbox, context.counters),
      notification_window(wire::Lane::notifications, 0, wire::item_cost, context.host(), context.outbox,
                          context.account),
      notifications(context.host(), context, &notification_window),
      returned(context.host(), context, &context.account),
      context_(context),
      rail_(rail) {}

Ref<OwnedLease> Lender::lend(Buffer memory, std::span<const Range> pages, LeaseOptions options,
                             OwnedLease::Keeper keeper) {
    check_lease_options(options);
    PageTable table = memory ? checked_pages(pages, memory.size()) : PageTable();
    if (const Error* error = refusal(memory, options.access != Access::read, table.runs())) error->raise();

    return add(make_ref<OwnedLease>(*this, new_token(),
                                    LentMemory::Pages{std::move(memory), std::move(table)}, options, keeper));
}

Ref<OwnedLease> Lender::lend(std::span<const Buffer> buffers, LeaseOptions options) {
    check_lease_options(options);
    if (buffers.empty()) raise(Errc::invalid_argument, "the list of buffers to lend is empty");
    for (const Buffer& buffer : buffers) {
        if (const Error* error = refusal(buffer, options.access != Access::read)) error->raise();
    }
    return add(make_ref<OwnedLease>(*this, new_token(), buffers, options, OwnedLease::Keeper::user));
}

Ref<OwnedLease> Lender::add(Ref<OwnedLease> lease) {
    making_.fetch_beyond(lease.get());
    leases_.add(lease->id(), *lease);
    lease->retain();
    context_.host().add(*lease);
    return lease;
}

Ref<OwnedLease> Lender::allocate(std::size_t size, LeaseOptions options) {
    if (!includes(context_.host().options().max_requested_access, options.access))
        raise(Errc::access_denied, "that access is beyond its Options::max_requested_access");
    constexpr std::size_t bookkeeping = 1024;
    const std::size_t cost = std::max(size, bookkeeping);
    PeerAccount& account = context_.account;
    if (!account.has_room(cost)) {
        context_.on_limit("Options::peer_memory_limit or Options::total_peer_memory_limit");
        account.total().reclaim_credit();
        raise(Errc::out_of_memory,
              "{} more bytes would exceed its Options::peer_memory_limit ({} of {} in use) or "
              "Options::total_peer_memory_limit ({})",
              size, account.used(), account.limit(), account.total().limit());
    }
    const Range whole{0, size};
    Ref<OwnedLease> lease = lend(context_.host().pool().allocate(size, Pool::Fill::zero), {&whole, 1},
                                 options, OwnedLease::Keeper::library);
    account.charge(cost);
    lease->set_charge(cost);
    return lease;
}

Operation<void> Lender::offer(Buffer memory, LeaseOptions options) {
    const Range whole{0, memory.size()};
    Ref<OwnedLease> lease = lend(std::move(memory), {&whole, 1}, options, OwnedLease::Keeper::library);
    auto offer = make_ref<WorkOperation<void, Offer>>(context_.host(), context_, std::move(lease));
    offers_.push_back(*offer);
    return context_.submit(std::move(offer));
}

Ref<OwnedLease> Lender::lend_message(const Buffer& message) {
    if (rail_ == nullptr || !context_.outbox.peer_has(wire::lent_messages) ||
        context_.host().options().path == Path::checked ||
        !rail_->lends_message(region_of(message), message.size()) || !is_backed(message))
        return {};
    try {
        const Range whole{0, message.size()};
        return lend(message, {&whole, 1}, {.access = Access::read}, OwnedLease::Keeper::message);
    } catch (const Exception&) {
        return {};  // A copy needs no registration.
    }
}

Operation<Lease> Lender::hand_out(Ref<OwnedLease> lease) {
    if (!lease->preparing())
        return succeeded<Lease>(context_.host(), Internals::make<Lease>(std::move(lease)));
    auto lending = make_ref<Lending>(context_, Internals::make<Lease>(lease));
    lease->when_prepared().then([lending](const Result<void>& result) { lending->on_prepared(result); });
    return submitted(std::move(lending));
}

Ref<OwnedLease> Lender::find(wire::LeaseId id) const noexcept { return Ref(leases_.find(id)); }

Ref<OwnedLease> Lender::find_usable(wire::LeaseId id) const noexcept {
    Ref<OwnedLease> lease = find(id);
    return lease && lease->granted() && lease->usable() ? lease : Ref<OwnedLease>();
}

void Lender::prefetch(wire::LeaseId id, std::size_t offset) const noexcept {
    const OwnedLease* const lease = leases_.find(id);
    if (lease == nullptr || lease->staged() != nullptr || offset >= lease->pages().size()) return;
    std::size_t hint = 0;
    __builtin_prefetch(lease->base() + lease->pages().locate(offset, hint).offset);
}

void Lender::notify(wire::LeaseId id, std::uint32_t value, bool staged) {
    notification_window.on_arrival(wire::item_cost);
    const Ref<OwnedLease> lease = find_usable(id);
    if (!lease) return notification_window.on_taken(wire::item_cost);
    if (!staged && (notifications_staged_ == 0 || lease->kept_by_user())) return lease->notify(value);
    ++notifications_staged_;
    context_.stager().then([this, lease, value, staged] {
        --notifications_staged_;
        if (!staged || lease->staged()->error() == nullptr) return lease->notify(value);
        notification_window.on_taken(wire::item_cost);
    });
}

void Lender::drop_stale_notifications() noexcept {
    if (!notification_window.starved()) return;
    for (auto tag = notifications.oldest_tag(); tag && *tag != 0 && !find(*tag);
         tag = notifications.oldest_tag())
        static_cast<void>(notifications.try_take());
}

void Lender::on_release(const wire::AboutLease& frame) noexcept {
    const Ref<OwnedLease> lease = find(frame.lease);
    if (lease && lease->granted()) lease->on_release((frame.flags & wire::AboutLease::unopened) != 0);
}

void Lender::on_fenced(OwnedLease& lease) noexcept {
    if (leases_.remove(lease.id())) lease.release();  // The caller has another reference.
    context_.host().remove(lease);
    drop_stale_notifications();
}

void Lender::on_returned() noexcept {
    if (--returning_ == 0 && end_of_returns_) returned.finish(*end_of_returns_);
}

void Lender::finish_returns(const Error& error) noexcept {
    if (!end_of_returns_) end_of_returns_ = error;
    if (returning_ == 0) returned.finish(error);
}

std::size_t Lender::bytes_held() const noexcept {
    std::size_t total = 0;
    leases_.for_each([&total](const OwnedLease& lease) { total += lease.bytes_held(); });
    return total;
}

void Lender::on_ended(OwnedLease& lease) noexcept {
    if (lease.waiting_offer == nullptr) return;
    lease.waiting_offer->fail(
        context_.open() ? context_.error(Errc::revoked, "it expired before the peer had room for the offer")
                        : context_.end_error());
}

bool Lender::step() {
    Offer& offer = offers_.front();
    if (!Ref(offer.lease)->usable()) return true;  // Its expiry has failed the offer.
    if (!offer.lease->ready() || !context_.outbox.ready() ||
        !offer_window.take_or_ask(wire::item_cost, context_.closed_here()))
        return false;
    offer.start();
    offer.lease->grant(wire::Grant::offered);
    offer.succeed();
    return true;
}

void Lender::fail_waiting(const Error& error) noexcept {
    while (!offers_.empty()) context_.give_up(offers_.front(), error);
}

void Lender::end_all() noexcept {
    leases_.for_each([](OwnedLease& lease) { lease.on_disconnect(); });
}

Token Lender::new_token() {
    while (true) {
        if (spare_count_ == 0) {
            context_.host().fill_random(std::as_writable_bytes(std::span(spare_tokens_)));
            spare_count_ = spare_tokens_.size();
            for (const Token& spare : spare_tokens_) leases_.prefetch(wire::id_of(spare));
        }
        const Token token = spare_tokens_[--spare_count_];
        if (leases_.find(wire::id_of(token)) == nullptr) return token;
    }
}

}  // namespace belay::detail
