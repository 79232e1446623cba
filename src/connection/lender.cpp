#include "connection/lender.hpp"

#include "base/failure.hpp"
#include "connection/access.hpp"
#include "connection/session.hpp"

namespace belay::detail {

namespace {

PageTable checked_pages(std::span<const Range> pages, std::size_t limit) {
    PageTable table;
    for (const Range& page : pages) {
        if (!fits(page.offset, page.size, limit) || !fits(table.size(), page.size, SIZE_MAX)) {
            failure(Errc::out_of_bounds,
                    "page {}, {} bytes at offset {}, does not fit in a Buffer of {} bytes",
                    &page - pages.data(), page.size, page.offset, limit)
                .raise();
        }
        table.append(page);
    }
    return table;
}

}  // namespace

class Lender::Offer : public Work {
public:
    Offer(Session& session, OperationState& operation, Ref<Loan> loan) noexcept
        : Work(session, operation), loan(std::move(loan)) {
        this->loan->waiting_offer = this;
    }

    Ref<Loan> loan;

private:
    void let_go() noexcept override {
        loan->waiting_offer = nullptr;
        if (!started()) loan->end(LeaseEnd::revoked);
        loan = {};
    }
};

Lender::Lender(Session& session, std::size_t credit)
    : offer_window(wire::Lane::offers, credit, session.outbox, session.counters),
      notification_window(wire::Lane::notifications, 0, wire::item_cost, session.host(), session.outbox,
                          session.account),
      notifications(session.host(), session, &notification_window),
      returned(session.host(), session, &session.account),
      session_(session) {}

Ref<Loan> Lender::lend(Buffer memory, std::span<const Range> pages, LeaseOptions options,
                       Loan::Keeper keeper) {
    if (!well_formed(options)) raise(Errc::invalid_argument, "LeaseOptions has no such access or path");
    PageTable table = memory ? checked_pages(pages, memory.size()) : PageTable();
    if (const Error* error = refusal(memory, options.access != Access::read, table.runs())) error->raise();

    auto loan = make_ref<Loan>(session_, new_token(), std::move(memory), std::move(table), options, keeper);
    loans_.emplace(loan->id(), loan);
    session_.host().add(*loan);
    return loan;
}

Ref<Loan> Lender::allocate(std::size_t size, LeaseOptions options) {
    constexpr std::size_t bookkeeping = 1024;
    const std::size_t cost = std::max(size, bookkeeping);
    PeerAccount& account = session_.account;
    if (!account.has_room(cost)) {
        session_.on_limit("Options::peer_memory_limit or Options::total_peer_memory_limit");
        account.total().reclaim_credit();
        failure(Errc::out_of_memory,
                "{} more bytes would exceed its Options::peer_memory_limit ({} of {} in use) or "
                "Options::total_peer_memory_limit ({})",
                size, account.used(), account.limit(), account.total().limit())
            .raise();
    }
    const Range whole{0, size};
    Ref<Loan> loan = lend(session_.host().pool().allocate(size, Pool::Fill::zero), {&whole, 1}, options,
                          Loan::Keeper::library);
    account.charge(cost);
    loan->set_charge(cost);
    return loan;
}

Operation<void> Lender::offer(Buffer memory, LeaseOptions options) {
    const Range whole{0, memory.size()};
    Ref<Loan> loan = lend(std::move(memory), {&whole, 1}, options, Loan::Keeper::library);
    auto offer = make_ref<WorkOperation<void, Offer>>(session_.host(), session_, std::move(loan));
    offers_.push_back(*offer);
    return session_.submit(std::move(offer));
}

Ref<Loan> Lender::find(wire::LeaseId id) const noexcept {
    const auto entry = loans_.find(id);
    return entry != loans_.end() ? entry->second : Ref<Loan>();
}

Ref<Loan> Lender::find_usable(wire::LeaseId id) const noexcept {
    Ref<Loan> loan = find(id);
    return loan && loan->granted() && loan->usable() ? loan : Ref<Loan>();
}

void Lender::notify(wire::LeaseId id, std::uint32_t value) {
    notification_window.on_arrival(wire::item_cost);
    if (const Ref<Loan> loan = find_usable(id)) return loan->notify(value);
    notification_window.on_taken(wire::item_cost);
}

void Lender::on_fenced(Loan& loan) noexcept {
    loans_.erase(loan.id());
    session_.host().remove(loan);
}

std::size_t Lender::bytes_held() const noexcept {
    std::size_t total = 0;
    for (const auto& [id, loan] : loans_) total += loan->bytes_held();
    return total;
}

void Lender::on_ended(Loan& loan) noexcept {
    if (loan.waiting_offer == nullptr) return;
    loan.waiting_offer->fail(
        session_.open() ? session_.error(Errc::revoked, "it expired before the peer had room for the offer")
                        : session_.end_error());
}

bool Lender::step() {
    Offer& offer = offers_.front();
    if (!Ref(offer.loan)->usable()) return true;  // which has failed the offer
    if (!session_.outbox.ready() || !offer_window.take_or_ask(wire::item_cost, session_.closing()))
        return false;
    offer.start();
    offer.loan->grant(true);
    offer.succeed();
    return true;
}

void Lender::fail_waiting(const Error& error) noexcept {
    while (!offers_.empty()) session_.give_up(offers_.front(), error);
}

void Lender::end_all(bool link_stopped) noexcept {
    for (auto next = loans_.begin(); next != loans_.end();) {
        Loan& loan = *(next++)->second;  // fencing it erases it
        link_stopped ? loan.on_disconnect() : loan.end(LeaseEnd::disconnected);
    }
}

Token Lender::new_token() {
    while (true) {
        if (spare_count_ == 0) {
            session_.host().fill_random(std::as_writable_bytes(std::span(spare_tokens_)));
            spare_count_ = spare_tokens_.size();
        }
        const Token token = spare_tokens_[--spare_count_];
        if (!loans_.contains(wire::id_of(token))) return token;
    }
}

}  // namespace belay::detail
