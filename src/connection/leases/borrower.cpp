#include "connection/leases/borrower.hpp"

#include "connection/context.hpp"
#include "connection/leases/access.hpp"

namespace belay::detail {

/// A request of one frame.
class Borrower::LeaseRequest : public Work, public Request {
public:
    virtual void send() = 0;

protected:
    LeaseRequest(Context& context, OperationState& operation, Borrower& borrower) noexcept
        : Work(context, operation), borrower_(borrower) {}
    ~LeaseRequest() = default;

    Borrower& borrower() const noexcept { return borrower_; }

private:
    Borrower& borrower_;
};

class Borrower::Open : public LeaseRequest {
public:
    Open(Context& context, OperationState& operation, Borrower& borrower, const Token& token,
         Ref<RemoteLease> region) noexcept
        : LeaseRequest(context, operation, borrower), token_(token), region_(std::move(region)) {}

private:
    void send() override { context().outbox.send(bytes_of(wire::Open{.token = token_})); }

    void on_grant(const wire::Grant& grant) override {
        borrower().accept(*region_, grant);
        on_reply(nullptr, 0);
    }
    void on_reply(const Error* error, std::uint64_t /*value*/) override {
        if (error != nullptr) {
            if (error->code() != Errc::revoked) return fail(*error, Effect::none);
            return fail(context().error(Errc::revoked,
                                        "the token names no live lease of this connection: it has expired or "
                                        "been revoked, or belongs to another"),
                        Effect::none);
        }
        wire::require(region_->granted(), "a lease was opened without a grant");
        if (!cancelled()) ++region_->openers;
        succeed<RemoteRegion>(region_->handle());
    }
    void let_go() noexcept override { region_ = {}; }

    Token token_;
    Ref<RemoteLease> region_;
};

class Borrower::OpenOperation final : public WorkOperation<RemoteRegion, Open> {
public:
    using WorkOperation::WorkOperation;

private:
    ~OpenOperation() override {
        if (const RemoteRegion* region = untaken()) --remote_lease_of(*region)->openers;
    }
};

class Borrower::RegionRequest : public LeaseRequest {
public:
    RegionRequest(Context& context, OperationState& operation, Borrower& borrower,
                  const wire::RequestRegion& request) noexcept
        : LeaseRequest(context, operation, borrower), request_(request) {}

private:
    void send() override { context().outbox.send(bytes_of(request_)); }

    void on_grant(const wire::Grant& grant) override {
        wire::require(grant.size == request_.size, "a region is not of the size requested");
        succeed<RemoteRegion>(borrower().admit(grant)->handle());
    }
    void on_reply(const Error* error, std::uint64_t /*value*/) override {
        wire::require(error != nullptr, "a region was allocated without a grant");
        fail(*error, Effect::none);
    }

    wire::RequestRegion request_;
};

class Borrower::HandBack : public LeaseRequest {
public:
    HandBack(Context& context, OperationState& operation, Borrower& borrower, RemoteLease& region) noexcept
        : LeaseRequest(context, operation, borrower), region_(&region) {}

private:
    void send() override {
        region_->on_handed_back();
        context().outbox.send(
            bytes_of(wire::AboutLease{.kind = wire::Kind::hand_back, .lease = region_->id()}));
    }
    void on_reply(const Error* error, std::uint64_t /*value*/) override {
        if (error == nullptr) return succeed();
        fail(error->code() == Errc::revoked ? region_->end_error() : *error, Effect::none);
    }
    void let_go() noexcept override {
        region_->set_hand_back(nullptr);
        region_ = {};
    }

    Ref<RemoteLease> region_;
};

Borrower::Borrower(Context& context, Rail* rail)
    : offer_window(wire::Lane::offers, 0, wire::item_cost, context.host(), context.outbox, context.account),
      offers(context.host(), context, &offer_window),
      context_(context),
      rail_(rail) {}

Operation<RemoteRegion> Borrower::open(const Token& token) {
    // Every open of one token shares a RemoteLease, so that its release cannot cross another's grant.
    const wire::LeaseId id = wire::id_of(token);
    RemoteLease* const known = regions_.find(id);
    Ref<RemoteLease> region = known != nullptr ? Ref(known) : add(id);

    auto open = make_ref<OpenOperation>(context_.host(), context_, *this, token, std::move(region));
    requests_.push_back(*open);
    return context_.submit(std::move(open));
}

Operation<RemoteRegion> Borrower::request(std::size_t size, LeaseOptions options) {
    if (!well_formed(options)) raise(Errc::invalid_argument, "LeaseOptions has no such access or path");
    const wire::RequestRegion request{.access = static_cast<std::uint16_t>(options.access),
                                      .path = static_cast<std::uint16_t>(options.path),
                                      .size = size,
                                      .lifetime_ns = options.lifetime.count()};
    auto allocation =
        make_ref<WorkOperation<RemoteRegion, RegionRequest>>(context_.host(), context_, *this, request);
    requests_.push_back(*allocation);
    return context_.submit(std::move(allocation));
}

Operation<void> Borrower::hand_back(RemoteLease& region) {
    if (region.unusable()) return context_.refuse<void>(region.end_error());
    auto hand_back = make_ref<WorkOperation<void, HandBack>>(context_.host(), context_, *this, region);
    region.set_hand_back(hand_back.get());
    return context_.submit(std::move(hand_back));
}

void Borrower::queue_hand_back(Work& hand_back) noexcept {
    requests_.push_back(static_cast<LeaseRequest&>(hand_back));
    context_.pump_soon();
}

void Borrower::on_pages(ConstBytes head) {
    RecycledVector<Range> runs;
    wire::parse_ranges<wire::Pages>(head, runs);
    const std::size_t cost = 2 * runs.size() * (sizeof(Range) + sizeof(std::size_t));
    pages_dropped_ = pages_dropped_ || !context_.account.has_room(cost);
    if (pages_dropped_) return;
    context_.account.charge(cost);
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

bool Borrower::on_recall(const wire::AboutLease& recall) noexcept {
    RemoteLease* const region = regions_.find(recall.lease);
    if (region == nullptr || !region->granted()) return false;
    region->on_recall(recall.flags);
    return region->has_transfers();
}

bool Borrower::step() {
    if (!context_.replies.ready()) return false;
    LeaseRequest& request = requests_.front();
    request.leave_queue();
    request.start();
    context_.replies.expect_reply(request);
    request.send();
    return true;
}

void Borrower::finish(const Error& error) noexcept {
    offer_window.close();
    offers.finish(error);
    context_.account.refund(std::exchange(page_cost_, 0));
    pages_ = {};
}

Ref<RemoteLease> Borrower::admit(const wire::Grant& grant) {
    wire::require(regions_.find(grant.lease) == nullptr, "a lease was granted twice");
    Ref<RemoteLease> region = add(grant.lease);
    region->openers = 1;
    accept(*region, grant);
    return region;
}

Ref<RemoteLease> Borrower::add(wire::LeaseId id) {
    auto region = make_ref<RemoteLease>(context_, *this, id);
    making_.fetch_beyond(region.get());
    regions_.add(id, *region);
    return region;
}

void Borrower::accept(RemoteLease& region, const wire::Grant& grant) {
    if (std::exchange(pages_dropped_, false)) {
        context_.account.refund(std::exchange(page_cost_, 0));
        pages_ = {};
    }
    region.accept(grant, std::exchange(pages_, {}), std::exchange(page_cost_, 0), rail_);
}

}  // namespace belay::detail
