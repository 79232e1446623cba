#include "connection/host.hpp"

#include "base/leak.hpp"
#include "base/log.hpp"
#include "connection/session.hpp"

namespace belay::detail {

Host::Host(Options options) : Loop(std::move(options)), pool_(Pool::make(*this)), peer_memory_(*this) {}

Host::~Host() = default;

void Host::add(Session& session) noexcept {
    sessions_.push_back(session);
    ++session_count_;
}

void Host::remove(Session& session) noexcept {
    session.unlink();
    --session_count_;
    past_totals_ += session.counters;
    check_drained();
}

void Host::add(OwnedLease& lease) noexcept { leases_.push_back(lease); }

void Host::remove(OwnedLease& lease) noexcept {
    lease.unlink();
    check_drained();
}

void Host::add(Stager& stager) noexcept { stagers_.push_back(stager); }

void Host::remove(Stager& stager) noexcept {
    stager.unlink();
    check_drained();
}

void Host::remove(Job& abort) noexcept {
    abort.unlink();
    check_drained();
}

// A copy of the list, because ending a session releases owners, whose destructors may end other sessions.
std::vector<Ref<Session>> Host::sessions() {
    std::vector<Ref<Session>> all;
    for (Session& session : sessions_) all.emplace_back(&session);
    return all;
}

Operation<void> Host::drain() {
    for (const Ref<Session>& session : sessions()) session->begin_close();
    Operation<void> drained = drained_.wait(*this, true);
    check_drained();
    return drained;
}

void Host::check_drained() noexcept {
    if (!holds_memory() && other_closes_.empty()) drained_.succeed();
}

void Host::abort_all() noexcept {
    std::vector<Ref<Session>> lingering = sessions();
    std::erase_if(lingering,
                  [](const auto& session) { return session->state() >= ConnectionState::quiescing; });
    if (lingering.empty()) return;
    log(LogLevel::warning,
        "the worker is going, and aborts the {} of its connections that did not close within Options::linger",
        lingering.size());
    for (const Ref<Session>& session : lingering) session->abort();
}

void Host::close() noexcept {
    abort_all();
    while (!sessions_.empty()) sessions_.front().leak();
    while (!leases_.empty()) leases_.front().leak();
    while (!stagers_.empty()) leak_on_purpose(&stagers_.pop_front());
    while (!other_closes_.empty()) other_closes_.pop_front().run();
    Loop::close();
    pool_.reset();
}

Stats Host::stats() {
    Stats stats{.connections = session_count_,
                .operations_in_flight = count_operations_on_connections(),
                .bytes_allocated = pool_->bytes_allocated(),
                .bytes_mapped = pool_->bytes_mapped(),
                .bytes_for_peers = peer_memory_.used(),
                .unhandled_exceptions = unhandled_exceptions(),
                .totals = past_totals_};
    for (Session& session : sessions_) {
        // The loop has counted the operations in flight, but for those that only a ring records.
        ConnectionStats part;
        session.transfers.add_to(part);
        stats.operations_in_flight += part.operations_in_flight;
        session.workload.add_to(part);
        stats.operations_abandoned += part.operations_abandoned;
        stats.bytes_held += part.bytes_held;
        stats.totals += session.counters;
    }
    for (const OwnedLease& lease : leases_) {
        ++stats.leases;
        stats.bytes_held += lease.bytes_held();
    }
    return stats;
}

}  // namespace belay::detail
