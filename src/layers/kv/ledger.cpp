#include "layers/kv/ledger.hpp"

#include <belay/worker.hpp>

#include "base/failure.hpp"

#include <algorithm>
#include <bit>

namespace belay::detail::kv {

namespace {

// A program that only waits for its jobs never polls.
constexpr std::size_t seen_jobs_kept = 16384;

void add_time(Histogram& histogram, Duration time) noexcept {
    const auto microseconds = std::chrono::ceil<std::chrono::microseconds>(time).count();
    const std::size_t bucket =
        std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(microseconds, 1) - 1));
    ++histogram.buckets[std::min(bucket, histogram.buckets.size() - 1)];
    histogram.total += time;
}

Verdict cut_short(const Record& record) {
    if (record.kind == Record::Kind::grant)
        return {End::revoked, Error(Errc::revoked, "its engine was closed")};
    return {End::cancelled, Error(Errc::cancelled, "its engine was closed", Effect::unknown)};
}

bool set_verdict(Record& record, Verdict verdict) noexcept {
    if (record.verdict) return false;
    record.verdict = std::move(verdict);
    record.decided_at = Record::Clock::now();
    return true;
}

template <class Condition>
void wait_up_to(Duration timeout, std::condition_variable& signal, std::unique_lock<std::mutex>& lock,
                Condition condition) {
    // The clock's arithmetic would overflow for a longer one.
    constexpr Duration century = std::chrono::years(100);
    if (timeout > Duration::zero()) signal.wait_for(lock, std::min(timeout, century), condition);
}

}  // namespace

std::shared_ptr<void> Ledger::open(const Entry& record) {
    {
        const std::lock_guard lock(mutex_);
        if (closed_) raise(Errc::closed, "the engine is closed");
        if (unseen_ >= max_jobs_) {
            raise(Errc::queue_full,
                  "the engine has {} grants and transfers whose outcome nobody has seen; poll it", unseen_);
        }
        if (record->kind == Record::Kind::grant && !live_grants_.insert(record->id).second)
            raise(Errc::invalid_argument, "that id belongs to a grant that has no outcome yet");
        ++unseen_;
        record->number = ++last_number_;
        live_.emplace(record->number, record);
        if (!record->last) parts_.emplace(record->ticket, record);
    }
    return {record.get(), [self = shared_from_this(), record](void*) { self->report(record); }};
}

std::vector<Ledger::Entry> Ledger::unsettled_parts(const std::string& ticket) {
    const std::lock_guard lock(mutex_);
    std::vector<Entry> parts;
    for (auto [part, end] = parts_.equal_range(ticket); part != end; ++part) parts.push_back(part->second);
    return parts;
}

void Ledger::decide(Record& record, Verdict verdict) {
    std::unique_lock lock(mutex_);
    if (!set_verdict(record, std::move(verdict))) return;
    lock.unlock();
    record.decided.request_stop();
}

void Ledger::expire(Record& record, std::uint64_t renewals) {
    std::unique_lock lock(mutex_);
    if (record.renewals != renewals) return;
    if (!set_verdict(record, {End::expired, Error(Errc::revoked, "the grant's lifetime has passed")})) return;
    lock.unlock();
    record.decided.request_stop();
}

std::optional<std::uint64_t> Ledger::renew(Record& record) {
    const std::lock_guard lock(mutex_);
    return record.verdict ? std::nullopt : std::optional(++record.renewals);
}

std::optional<Verdict> Ledger::verdict_of(const Record& record) {
    const std::lock_guard lock(mutex_);
    return record.verdict;
}

void Ledger::report(const Entry& record) noexcept {
    std::vector<Promise<void>> waiters;
    {
        const std::lock_guard lock(mutex_);
        if (!record->verdict) set_verdict(*record, cut_short(*record));  // Its worker has been destroyed.
        record->reported = true;
        waiters.swap(record->waiters);
        live_.erase(record->number);
        if (record->kind == Record::Kind::grant) live_grants_.erase(record->id);
        if (record->verdict->outcome == End::completed) forget_part(*record);
        add_to_stats(*record);
        trim_unpolled();
        unpolled_.push_back(record);
    }
    reported_.notify_all();
    for (Promise<void>& waiter : waiters) waiter.set();
}

void Ledger::add_to_stats(const Record& record) noexcept {
    const Record::Clock::time_point now = Record::Clock::now();
    const End outcome = record.verdict->outcome;
    const bool is_grant = record.kind == Record::Kind::grant;
    ++(is_grant ? stats_.grant_outcomes : stats_.transfer_outcomes).counts[static_cast<std::size_t>(outcome)];
    if (is_grant) add_time(stats_.grant_time, now - record.started_at);
    if (outcome != End::completed) return add_time(stats_.fence_time, now - record.decided_at);
    if (is_grant) return;
    add_time(stats_.transfer_time, now - record.started_at);
    (record.kind == Record::Kind::read ? stats_.bytes_read : stats_.bytes_written) += record.bytes;
}

void Ledger::trim_unpolled() noexcept {
    if (unpolled_.size() < next_trim_) return;
    const auto older =
        unpolled_.end() - static_cast<std::ptrdiff_t>(std::min(unpolled_.size(), seen_jobs_kept));
    unpolled_.erase(
        std::remove_if(unpolled_.begin(), older, [](const Entry& record) { return record->seen; }), older);
    next_trim_ = unpolled_.size() + (seen_jobs_kept / 4);
}

void Ledger::forget_part(const Record& record) noexcept {
    if (record.last) return;
    const auto [first, end] = parts_.equal_range(record.ticket);
    const auto part =
        std::find_if(first, end, [&](const auto& entry) { return entry.second.get() == &record; });
    if (part != end) parts_.erase(part);
}

void Ledger::mark_seen(Record& record) noexcept {
    if (std::exchange(record.seen, true)) return;
    --unseen_;
    forget_part(record);
}

std::optional<Verdict> Ledger::wait(Record& record, Duration timeout) {
    std::unique_lock lock(mutex_);
    wait_up_to(timeout, reported_, lock, [&] { return record.reported; });
    if (!record.reported) return std::nullopt;
    mark_seen(record);
    return record.verdict;
}

Operation<void> Ledger::when_reported(Record& record, Worker& worker) {
    Promise<void> promise = worker.promise<void>();
    std::unique_lock lock(mutex_);
    const bool reported = record.reported;
    if (!reported) record.waiters.push_back(promise);
    lock.unlock();
    if (reported) promise.set();
    return promise.operation();
}

std::vector<Ledger::Entry> Ledger::poll(Duration timeout) {
    std::unique_lock lock(mutex_);
    wait_up_to(timeout, reported_, lock, [this] { return !unpolled_.empty() || (closed_ && live_.empty()); });
    for (const Entry& record : unpolled_) mark_seen(*record);
    next_trim_ = 0;
    return std::exchange(unpolled_, {});
}

belay::kv::Stats Ledger::stats() {
    const std::lock_guard lock(mutex_);
    stats_.grants = live_grants_.size();
    stats_.transfers = live_.size() - live_grants_.size();
    return stats_;
}

void Ledger::check_open() {
    const std::lock_guard lock(mutex_);
    if (closed_) raise(Errc::closed, "the engine is closed");
}

void Ledger::close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    const std::map<std::uint64_t, Entry> live = live_;
    lock.unlock();
    reported_.notify_all();
    for (const auto& [number, record] : live) decide(*record, cut_short(*record));
}

}  // namespace belay::detail::kv
