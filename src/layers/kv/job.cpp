#include <belay/kv/job.hpp>

#include "base/failure.hpp"
#include "layers/kv/shared.hpp"

namespace belay::kv {

namespace {

Task<Outcome> outcome_once(Operation<void> reported, Job job) {
    co_await reported;
    co_return job.outcome().value();
}

}  // namespace

std::string_view to_string(Outcome outcome) noexcept {
    switch (outcome) {
        case Outcome::completed: return "completed";
        case Outcome::revoked: return "revoked";
        case Outcome::expired: return "expired";
        case Outcome::cancelled: return "cancelled";
        case Outcome::timed_out: return "timed_out";
        case Outcome::peer_lost: return "peer_lost";
        case Outcome::failed: return "failed";
    }
    return "unknown";
}

const std::shared_ptr<detail::kv::Record>& Job::record() const {
    if (!record_) detail::empty_handle("Job").raise();
    return record_;
}

detail::kv::Shared& Job::engine() const {
    record();
    return *engine_;
}

std::uint64_t Job::number() const { return record()->number; }

bool Job::is_grant() const { return record()->kind == detail::kv::Record::Kind::grant; }

const std::string& Job::ticket() const { return record()->ticket; }

Error Job::error() const {
    const auto verdict = engine().checked_ledger().wait(*record_, Duration::zero());
    return verdict ? verdict->error.with_application_code(0) : Error();
}

std::optional<Outcome> Job::wait(Duration timeout) const {
    const auto verdict = engine().checked_ledger().wait(*record_, timeout);
    return verdict ? std::optional(verdict->outcome) : std::nullopt;
}

Operation<Outcome> Job::finished(Worker& worker) const {
    return worker.spawn(outcome_once(engine().checked_ledger().when_reported(*record_, worker), *this));
}

bool Grant::renew(Duration lifetime) const {
    const std::optional<std::uint64_t> renewals = engine().checked_ledger().renew(*record());
    if (!renewals) return false;
    engine().post([record = record(), lifetime, count = *renewals](detail::kv::Core& core) {
        core.granter.renew(*record, lifetime, count);
    });
    return true;
}

void Grant::revoke() const {
    engine().checked_ledger().decide(*record(),
                                     {Outcome::revoked, Error(Errc::revoked, "the grant was revoked")});
}

void Transfer::cancel() const {
    engine().checked_ledger().decide(*record(),
                                     {Outcome::cancelled, Error(Errc::cancelled, Effect::unknown)});
}

}  // namespace belay::kv
