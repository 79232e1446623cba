#include "connection/borrower.hpp"

#include "connection/access.hpp"
#include "connection/session.hpp"

namespace belay::detail {

/// A request of one frame.
class Borrower::Errand : public Work, public Request {
public:
    virtual void send() = 0;

protected:
    using Work::Work;
    ~Errand() = default;
};

class Borrower::Open : public Errand {
public:
    Open(Session& session, OperationState& operation, const Token& token, Ref<Borrowing> region) noexcept
        : Errand(session, operation), token_(token), region_(std::move(region)) {}

private:
    void send() override { session().outbox.send(bytes_of(wire::Open{.token = token_})); }

    void on_grant(const wire::Grant& grant) override {
        session().borrower.accept(*region_, grant);
        on_reply(nullptr, 0);
    }
    void on_reply(const Error* error, std::uint64_t /*value*/) override {
        if (error != nullptr) {
            if (error->code() != Errc::revoked) return fail(*error, Effect::none);
            return fail(session().error(Errc::revoked, "the token names no live lease of this connection"),
                        Effect::none);
        }
        wire::require(region_->granted(), "a lease was opened without a grant");
        if (!cancelled()) ++region_->openers;
        succeed<RemoteRegion>(region_->handle());
    }
    void let_go() noexcept override { region_ = {}; }

    Token token_;
    Ref<Borrowing> region_;
};

class Borrower::OpenOperation final : public WorkOperation<RemoteRegion, Open> {
public:
    using WorkOperation::WorkOperation;

private:
    ~OpenOperation() override {
        if (const RemoteRegion* region = untaken()) --borrowing_of(*region)->openers;
    }
};

class Borrower::Allocation : public Errand {
public:
    Allocation(Session& session, OperationState& operation, const wire::RequestRegion& request) noexcept
        : Errand(session, operation), request_(request) {}

private:
    void send() override { session().outbox.send(bytes_of(request_)); }

    void on_grant(const wire::Grant& grant) override {
        wire::require(grant.size == request_.size, "a region is not of the size requested");
        succeed<RemoteRegion>(session().borrower.admit(grant)->handle());
    }
    void on_reply(const Error* error, std::uint64_t /*value*/) override {
        wire::require(error != nullptr, "a region was allocated without a grant");
        fail(*error, Effect::none);
    }

    wire::RequestRegion request_;
};

class Borrower::HandBack : public Errand {
public:
    HandBack(Session& session, OperationState& operation, Borrowing& region) noexcept
        : Errand(session, operation), region_(&region) {
        region.hand_back = this;
    }

private:
    void send() override {
        region_->on_handed_back();
        session().outbox.send(
            bytes_of(wire::AboutLease{.kind = wire::Kind::hand_back, .lease = region_->id()}));
    }
    void on_reply(const Error* error, std::uint64_t /*value*/) override {
        error != nullptr ? fail(*error, Effect::none) : succeed();
    }
    void let_go() noexcept override {
        region_->hand_back = nullptr;
        region_ = {};
    }

    Ref<Borrowing> region_;
};

Borrower::Borrower(Session& session)
    : offer_window(wire::Lane::offers, 0, wire::item_cost, session.host(), session.outbox, session.account),
      offers(session.host(), session, &offer_window),
      session_(session) {}

Operation<RemoteRegion> Borrower::open(const Token& token) {
    // Every open of one token shares a Borrowing, so that its release cannot cross another's grant.
    const wire::LeaseId id = wire::id_of(token);
    const auto known = regions_.find(id);
    Ref<Borrowing> region(known != regions_.end() ? known->second : new Borrowing(session_, id));
    regions_[id] = region.get();

    auto open = make_ref<OpenOperation>(session_.host(), session_, token, std::move(region));
    errands_.push_back(*open);
    return session_.submit(std::move(open));
}

Operation<RemoteRegion> Borrower::request(std::size_t size, LeaseOptions options) {
    if (!well_formed(options)) raise(Errc::invalid_argument, "LeaseOptions has no such access or path");
    const wire::RequestRegion request{.access = static_cast<std::uint16_t>(options.access),
                                      .path = static_cast<std::uint16_t>(options.path),
                                      .size = size,
                                      .lifetime_ns = options.lifetime.count()};
    auto allocation = make_ref<WorkOperation<RemoteRegion, Allocation>>(session_.host(), session_, request);
    errands_.push_back(*allocation);
    return session_.submit(std::move(allocation));
}

Operation<void> Borrower::hand_back(Borrowing& region) {
    if (region.unusable()) return session_.refuse<void>(session_.error(Errc::revoked));
    auto hand_back = make_ref<WorkOperation<void, HandBack>>(session_.host(), session_, region);
    if (region.transfers == 0) errands_.push_back(*hand_back);
    return session_.submit(std::move(hand_back));
}

void Borrower::on_transfer_over(Borrowing& region) noexcept {
    if (--region.transfers == 0 && region.hand_back != nullptr) {
        errands_.push_back(static_cast<Errand&>(*region.hand_back));
    }
}

void Borrower::on_pages(ConstBytes head) {
    RecycledVector<Range> runs;
    wire::parse_ranges<wire::Pages>(head, runs);
    const std::size_t cost = 2 * runs.size() * (sizeof(Range) + sizeof(std::size_t));
    pages_dropped_ = pages_dropped_ || !session_.account.has_room(cost);
    if (pages_dropped_) return;
    session_.account.charge(cost);
    page_cost_ += cost;
    for (const Range& run : runs) {
        wire::require(fits(run.offset, run.size, SIZE_MAX) && fits(pages_.size(), run.size, SIZE_MAX),
                      "a grant's pages overflow");
        pages_.append(run);
    }
}

void Borrower::on_offer(const wire::Grant& grant) {
    offer_window.on_arrival(wire::item_cost);
    offers.push(admit(grant)->handle(), wire::item_cost);
}

void Borrower::on_recall(wire::LeaseId id) noexcept {
    if (const auto known = regions_.find(id); known != regions_.end() && known->second->granted()) {
        const Ref<Borrowing> region(known->second);
        region->on_recall();
        if (region->transfers > 0) session_.transfers.drop_pointless_notifications();
    }
}

bool Borrower::step() {
    if (!session_.requester.ready()) return false;
    Errand& errand = errands_.front();
    errand.leave_lane();
    errand.start();
    session_.requester.expect_reply(errand);
    errand.send();
    return true;
}

void Borrower::finish(const Error& error) noexcept {
    offer_window.close();
    offers.finish(error);
    session_.account.refund(std::exchange(page_cost_, 0));
    pages_ = {};
}

Ref<Borrowing> Borrower::admit(const wire::Grant& grant) {
    wire::require(!regions_.contains(grant.lease), "a lease was granted twice");
    auto region = make_ref<Borrowing>(session_, grant.lease);
    regions_[grant.lease] = region.get();
    region->openers = 1;
    accept(*region, grant);
    return region;
}

void Borrower::accept(Borrowing& region, const wire::Grant& grant) {
    if (std::exchange(pages_dropped_, false)) {
        session_.account.refund(std::exchange(page_cost_, 0));
        pages_ = {};
    }
    region.accept(grant, std::exchange(pages_, {}), std::exchange(page_cost_, 0));
}

}  // namespace belay::detail
