#include "connection/host.hpp"

#include "base/log.hpp"
#include "connection/session.hpp"

namespace belay::detail {

namespace {

void add_to(Counters& total, const Counters& part) noexcept {
    for (const auto counter :
         {&Counters::messages_sent, &Counters::messages_received, &Counters::bytes_sent,
          &Counters::bytes_received, &Counters::writes, &Counters::reads, &Counters::atomics,
          &Counters::bytes_written, &Counters::bytes_read, &Counters::credit_stalls, &Counters::failed,
          &Counters::cancelled, &Counters::abandoned, &Counters::forced_fences}) {
        total.*counter += part.*counter;
    }
}

}  // namespace

Host::Host(Options options) : Loop(std::move(options)), pool_(Pool::make(*this)), peer_memory_(*this) {}

Host::~Host() = default;

void Host::add(Session& session) noexcept {
    sessions_.push_back(session);
    ++session_count_;
}

void Host::remove(Session& session) noexcept {
    session.unlink();
    --session_count_;
    add_to(past_totals_, session.counters);
    check_drained();
}

void Host::add(Loan& loan) noexcept { loans_.push_back(loan); }

void Host::remove(Loan& loan) noexcept {
    loan.unlink();
    check_drained();
}

void Host::remove(Job& abort) noexcept {
    abort.unlink();
    check_drained();
}

Operation<void> Host::drain() {
    // Closing releases owners, whose destructors may close others.
    std::vector<Ref<Session>> open;
    for (Session& session : sessions_) open.emplace_back(&session);
    for (const Ref<Session>& session : open) session->begin_close();
    Operation<void> drained = drained_.wait(*this, true);
    check_drained();
    return drained;
}

void Host::check_drained() noexcept {
    if (sessions_.empty() && loans_.empty() && other_closes_.empty()) drained_.succeed();
}

void Host::close() noexcept {
    if (session_count_ > 0) {
        log(LogLevel::warning,
            "the worker is going, and aborts the {} of its connections that did not close within "
            "Options::linger",
            session_count_);
    }
    while (!sessions_.empty()) sessions_.front().abort();
    while (!loans_.empty()) loans_.front().leak();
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
        stats.operations_abandoned += session.workload.count_abandoned();
        stats.bytes_held += session.workload.bytes_held();
        add_to(stats.totals, session.counters);
    }
    for (const Loan& loan : loans_) {
        ++stats.leases;
        stats.bytes_held += loan.bytes_held();
    }
    return stats;
}

}  // namespace belay::detail
