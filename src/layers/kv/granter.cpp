#include "layers/kv/granter.hpp"

#include "base/failure.hpp"

namespace belay::detail::kv {

using belay::rpc::Reply;
using belay::rpc::Request;

namespace {

constexpr std::size_t most_unfinished_writes = 65536;

// Transfers that wait for their grants must not take all the room of those that have one.
belay::rpc::ServerOptions room_for(std::size_t waiting) {
    belay::rpc::ServerOptions options;
    options.max_calls += std::min(waiting, SIZE_MAX - options.max_calls);
    options.max_calls_per_connection = options.max_calls;
    return options;
}

Error grant_is_over(std::uint32_t end, Effect effect) {
    const char* const cause =
        end == grant_expired ? "the grant has expired" : "the grant was revoked, or is used up";
    return Error(Errc::revoked, cause, effect).with_application_code(end);
}

}  // namespace

class Granter::EarlyTransfer : Immovable {
public:
    EarlyTransfer(Granter& granter, const GrantId& id)
        : granter_(granter), entry_(granter.early_.emplace(id, granter.worker_.promise<void>())) {
        granter.ledger_->count([](belay::kv::Stats& stats) { ++stats.early, ++stats.waiting; });
    }
    ~EarlyTransfer() {
        granter_.early_.erase(entry_);
        granter_.ledger_->count([](belay::kv::Stats& stats) { --stats.waiting; });
    }

    Operation<void> wait() { return entry_->second.operation(); }

private:
    Granter& granter_;
    std::multimap<GrantId, Promise<void>>::iterator entry_;
};

/// A grant whose claims are all in still lets the transfers finish that are under way.
class Granter::Moving : Immovable {
public:
    Moving(Granter& granter, Live& grant) noexcept : granter_(granter), grant_(grant) { ++grant.transfers; }
    ~Moving() {
        --grant_.transfers;
        granter_.complete_if_claimed(grant_);
    }

private:
    Granter& granter_;
    Live& grant_;
};

Granter::Granter(Worker& worker, Listener listener, std::shared_ptr<Ledger> ledger,
                 const EngineOptions& options)
    : worker_(worker),
      ledger_(std::move(ledger)),
      max_waiting_(options.max_waiting),
      past_(options.max_remembered),
      server_(worker, room_for(options.max_waiting)) {
    server_.add(std::string(move_method), [this](Request&& request) { return serve(std::move(request)); });
    server_.add(std::string(decline_method),
                [this](Request&& request) { return decline(std::move(request)); });
    server_.serve(std::move(listener));
}

void Granter::add(NewGrant terms) {
    const GrantId id = terms.record->id;
    const auto grant = std::make_shared<Live>(Live{std::move(terms)});
    grants_[id] = grant;
    count_declines(*grant, past_.take(id).declines);
    grant->keeper = worker_.spawn(keep(grant->record, grant->lifetime, 0));
    for (auto [early, end] = early_.equal_range(id); early != end; ++early) early->second.set();
}

void Granter::renew(const Record& record, Duration lifetime, std::uint64_t renewals) {
    const std::shared_ptr<Live> grant = find(record.id);
    // Two threads may have posted their renewals in the other order.
    if (!grant || grant->record.get() != &record || renewals < grant->renewals) return;
    grant->renewals = renewals;
    grant->keeper = worker_.spawn(keep(grant->record, lifetime, renewals));
}

// Waits until the grant is decided, or replaced by a renewal, and lets go of its blocks.
Task<> Granter::keep(Ledger::Entry record, Duration lifetime, std::uint64_t renewals) {
    const Result<void> slept = co_await worker_.sleep(lifetime).stop_on(record->decided.get_token()).result();
    if (slept) ledger_->expire(*record, renewals);
    const std::optional<Verdict> verdict = ledger_->verdict_of(*record);
    if (!verdict) co_return;
    remember(record->id, {verdict->outcome == End::expired ? grant_expired : grant_revoked});
    grants_.erase(record->id);
}

Task<Reply> Granter::serve(Request request) try {
    const GrantId id = grant_named_by(request.body.bytes());
    if (!find(id) && past_.find(id).end == 0) {
        if (early_.size() >= max_waiting_)
            raise(Errc::queue_full, "its engine has {} transfers waiting for grants already", early_.size());
        EarlyTransfer early(*this, id);
        co_await early.wait();
    }
    const std::shared_ptr<Live> grant = find(id);
    if (const std::uint32_t end = grant ? end_of(*grant) : std::max(past_.find(id).end, grant_revoked)) {
        ledger_->count([](belay::kv::Stats& stats) { ++stats.late; });
        co_return grant_is_over(end, Effect::none);
    }

    const Order order = decode_order(request.body.bytes());
    const std::size_t regions = request.regions.size();
    std::vector<std::size_t> blocks = check_order(order, regions, grant->blocks, grant->access);
    if (order.writes) {
        if (grant->unfinished.size() >= most_unfinished_writes)
            raise(Errc::queue_full, "the grant has {} unfinished writes already", most_unfinished_writes);
        grant->unfinished.insert(fingerprint_of_target(order));
    }
    const Moving moving(*this, *grant);
    Operation<std::size_t> work = worker_.spawn(move_blocks(order, grant->blocks, std::move(blocks), request))
                                      .stop_on(grant->record->decided.get_token());
    const Result<std::size_t> moved = co_await work.result();
    if (ledger_->verdict_of(*grant->record)) co_return grant_is_over(end_of(*grant), Effect::unknown);
    if (!moved) co_return moved.error().with(Effect::unknown);
    ledger_->count([&](belay::kv::Stats& stats) { stats.bytes_served += *moved; });
    count_success(*grant, order, regions);
    co_return Reply();
} catch (const Exception& refusal) {
    co_return refusal.error().with(Effect::none);
}

Task<Reply> Granter::decline(Request request) {
    if (request.body.size() != sizeof(GrantId))
        co_return Error(Errc::protocol_error, "the decline is malformed");
    const auto id = request.body.load<GrantId>();
    if (const std::shared_ptr<Live> grant = find(id)) {
        count_declines(*grant, 1);
    } else if (const Recollection::Note note = past_.find(id); note.end == 0) {
        remember(id, {.declines = note.declines + 1});
    }
    co_return Reply();
}

Operation<void> Granter::shutdown() {
    for (auto& [id, promise] : early_) promise.set();
    return server_.shutdown();
}

std::shared_ptr<Granter::Live> Granter::find(const GrantId& id) const {
    const auto found = grants_.find(id);
    return found != grants_.end() ? found->second : nullptr;
}

std::uint32_t Granter::end_of(const Live& grant) const {
    const std::optional<Verdict> verdict = ledger_->verdict_of(*grant.record);
    if (verdict && verdict->outcome == End::expired) return grant_expired;
    return verdict || grant.claims == 0 ? grant_revoked : 0;
}

void Granter::count_success(Live& grant, const Order& order, std::size_t regions) {
    bool claims = order.claims && grant.claims > 0;
    if (order.writes && (order.blocks == 0 || order.first_lent + regions == order.views.size())) {
        const std::size_t target = fingerprint_of_target(order);
        grant.unfinished.erase(target);
        // A writer that missed our answer tries again, and must not use up another's claim.
        claims = claims && grant.claimed.insert(target).second;
    }
    if (claims) --grant.claims;
}

void Granter::count_declines(Live& grant, std::size_t declines) {
    declines = std::min(declines, grant.claims);
    grant.claims -= declines;
    grant.declined = grant.declined || declines > 0;
    complete_if_claimed(grant);
}

void Granter::complete_if_claimed(const Live& grant) {
    if (grant.claims > 0 || grant.transfers > 0) return;
    // The owner of blocks that were to be written must not take them for filled.
    if (grant.declined && grant.access != Access::read)
        return ledger_->decide(*grant.record,
                               {End::cancelled, Error(Errc::cancelled, "a peer declined to write")});
    if (!grant.unfinished.empty())
        return ledger_->decide(
            *grant.record,
            {End::cancelled, Error(Errc::cancelled, "a write was cut short, and not repeated")});
    ledger_->decide(*grant.record, {End::completed});
}

void Granter::remember(const GrantId& id, Recollection::Note note) {
    past_.put(id, note);
    ledger_->count([this](belay::kv::Stats& stats) { stats.remembered = past_.size(); });
}

}  // namespace belay::detail::kv
