#include "transport/multirail/striper.hpp"

#include "base/log.hpp"
#include "runtime/background.hpp"

#include <algorithm>
#include <limits>

namespace belay::detail::multirail {

namespace {

// Requests retire in order, so a slow rail's must be done before the others have run through the window. It
// has room for this many times what the rails have in flight, and a slow rail may take that much longer.
constexpr std::size_t slack = 2;
// A rail that turns out to be slow must not be sitting on a whole window.
constexpr std::size_t most_requests_unmeasured = 2;
// Paces that differ by less count as equal.
constexpr double noise_of_pace = 3;
// An idle rail is measured again after this many times what that takes.
constexpr int idle_time_per_measurement = 8;

// The work fails only if the device fails again, when no other rail is left.
void warn_of_registration(const std::string& device, const Exception& exception) {
    log(LogLevel::warning, "a transfer tries to do without {}: {}", device, cause_of(exception.error()));
}

}  // namespace

Striper::Striper(Members& members, const RailTraits& member)
    : members_(members),
      stripes_(member),
      lent_keys(members, stripes_),
      borrowed_keys(members),
      member_traits_(member),
      loads_(members.size()) {
    traits_ = member;
    traits_.max_requests *= members.size();
    traits_.max_request_bytes = stripes_.size;
    traits_.bytes_in_flight *= slack * members.size();
    traits_.order = RailTraits::Order::writes_and_atomics;
    traits_.frames_overtake = true;
    traits_.has_immediates = false;
}

Striper::~Striper() {
    while (!requests_.empty()) delete &requests_.front();
}

bool Striper::lends_message(const Region& region, std::size_t size) const noexcept {
    return members_.up() != 0 && members_.preferred(members_.up()).rail->lends_message(region, size);
}

SlowStep Striper::slow_registration(Region& region) {
    if (unregistered_on_ == nullptr || !unregistered_on_->is_up()) return {};
    SlowStep step = unregistered_on_->rail->slow_registration(region);
    if (!step || !unregistered_.add(*unregistered_on_, &region, Unregistered::Why::slow)) return step;
    step.run = [run = std::move(step.run), device = unregistered_on_->stats.device] {
        try {
            run();
        } catch (const Exception& exception) {
            warn_of_registration(device, exception);
        }
    };
    return step;
}

// ---- Posting

Posted Striper::post(const RailRequest& request, Cookie cookie) {
    if (request.verb != Verb::read && !request.continues) ++last_operation_;
    const std::size_t whole_size = request.whole_size != 0 ? request.whole_size : size_of(request.extents);
    auto copy =
        std::make_unique<Request>(request, cookie, last_operation_,
                                  !is_atomic(request.verb) && whole_size >= stripes_.smallest_operation);
    const Posted posted = dispatch(*copy);
    if (posted != Posted::pending) return posted;
    requests_.push_back(*copy.release());
    ++request_count_;
    return posted;
}

[[gnu::flatten]] Posted Striper::post_copy(const RailCopy& copy, Cookie cookie) noexcept try {
    const auto& key = static_cast<const BorrowedKey&>(*copy.key);
    if (copy.extent.size >= stripes_.smallest_operation || key.revoked || !home_has_all(key.held))
        return Rail::post_copy(copy, cookie);
    Member& home = *members_.home;
    if (!has_room(home)) return Posted::later;
    auto request = std::make_unique<Request>(copy, cookie, ++last_operation_);
    const RailCopy for_home{copy.verb, key.part_on(home).key.get(), copy.region, copy.extent};
    const Posted posted = home.rail->post_copy(for_home, &request->completion);
    if (posted != Posted::pending) return Posted::later;
    on_posted(home, *request);
    requests_.push_back(*request.release());
    ++request_count_;
    return posted;
} catch (const std::bad_alloc&) {
    return Posted::later;
}

// A request that goes on the home then follows all that it must, and need not look through them.
bool Striper::home_has_all(RailMask usable) const noexcept {
    const Member* const home = members_.home;
    return home != nullptr && (members_.up() & usable & home->bit()) != 0 &&
           home->requests == request_count_ && member_traits_.order == RailTraits::Order::writes_and_atomics;
}

Posted Striper::dispatch(Request& request) {
    const BorrowedKey& key = request.key;
    if (key.revoked) return Posted::revoked;
    const RailMask keyed = waiting_ != 0 ? key.fresh : key.held;
    const RailMask unregistered = unregistered_.rails_for(request.region);
    RailMask rails = rails_in_order(request, keyed & ~unregistered);
    if (is_atomic(request.verb)) {
        const Member& only = members_[key.granted.atomic_rail];
        rails &= only.generation == key.granted.atomic_generation ? only.bit() : 0;
        if (rails == 0 && request.hull.overlaps(unconfirmed_)) confirm_home();
    }
    if (rails == 0) return Posted::later;

    if (request.large && key.size >= stripes_.smallest_lease) borrowed_keys.want(key, rails & ~keyed);
    if ((rails & keyed) == 0) {
        if ((rails & ~key.refused) == 0) return Posted::declined;
        borrowed_keys.want(key, members_.preferred(rails & ~key.refused).bit());
        return Posted::later;
    }
    rails &= keyed;
    if ((rails & ~unregistered) != 0) rails &= ~unregistered;
    if (request.large) return spread(request, rails);
    Member& member = members_.preferred(rails);
    return has_room(member) ? post_on(member, request) : Posted::later;
}

// An atomic cannot follow a write on the home if its lease takes atomics elsewhere.
void Striper::confirm_home() noexcept {
    Member& home = *members_.home;
    if (confirming_.size != 0 || !home.is_up()) return;
    confirmation_ = {};
    if (!home.rail->post_probe(&confirmation_)) return;
    confirming_ = std::exchange(unconfirmed_, {});
    home.unprobed = true;
    members_.note_use();
}

// Returns the rails on which the request could overtake nothing that it must follow.
RailMask Striper::rails_in_order(Request& request, RailMask usable) noexcept {
    RailMask rails = members_.up();
    const Member* const home = members_.home;
    if (request.hull.overlaps(unconfirmed_) || request.hull.overlaps(confirming_)) rails &= home->bit();
    if (request.verb == Verb::read) return rails;
    if (request.verb == Verb::write && !request.large && home_has_all(usable)) return home->bit();

    const bool keeps_order = member_traits_.order == RailTraits::Order::writes_and_atomics;
    for (Request& earlier : requests_) {
        if (&earlier == &request || rails == 0) break;
        if (request.must_follow(earlier))
            rails &= keeps_order && earlier.member != nullptr ? earlier.member->bit() : 0;
    }
    return rails;
}

Posted Striper::spread(Request& request, RailMask rails) {
    constexpr double endless = std::numeric_limits<double>::infinity();
    double best_pace = endless;
    for (const Member& member : members_) {
        if (member.pace.measured()) best_pace = std::min(best_pace, member.pace.nanoseconds_per_byte());
    }

    // A rail's cost is how long it would take to finish the request, and counts for more if it is far away.
    const TimePoint now = members_.loop.now();
    std::array<double, max_rails> costs;
    costs.fill(endless);
    double least_cost = endless;
    for (Member& member : members_) {
        if ((rails & member.bit()) == 0) continue;
        const Load& load = loads_[member.index];
        // Measurements are noisy, and what each has outstanding makes up for a small difference.
        const double measured = member.pace.nanoseconds_per_byte();
        const double pace = measured > noise_of_pace * best_pace ? measured : best_pace;
        const unsigned distance =
            member.rail->distance_to(*request.region) + request.key.part_on(member).distance;
        const double cost =
            (pace != endless ? pace : 1) * static_cast<double>((load.bytes + request.size) * (1 + distance));
        least_cost = std::min(least_cost, cost);
        const bool is_stale =
            load.large == 0 && distance == 0 &&
            now - load.since > idle_time_per_measurement * member.pace.time_for(request.size);
        if (has_room(member) && (member.pace.measured() || load.large < most_requests_unmeasured))
            costs[member.index] = is_stale ? 0 : cost;
    }

    while (true) {
        // Equals take turns.
        std::size_t best = last_spread_to_;
        for (std::size_t back = members_.size() - 1; back > 0; --back) {
            const std::size_t index = (last_spread_to_ + back) % members_.size();
            if (costs[index] <= costs[best]) best = index;
        }
        if (costs[best] > slack * least_cost) return Posted::later;
        const Posted posted = post_on(members_[best], request);
        if (posted == Posted::pending) last_spread_to_ = best;
        if (posted != Posted::later) return posted;
        costs[best] = endless;
    }
}

bool Striper::has_room(const Member& member) const noexcept {
    return member.requests < member_traits_.max_requests &&
           loads_[member.index].bytes < member_traits_.bytes_in_flight;
}

Posted Striper::post_on(Member& member, Request& request) {
    // What follows on the same rail finds a write in place. What follows on another may not.
    request.confirmed = request.verb == Verb::write && (request.large || &member != members_.home);
    Load& load = loads_[member.index];
    // The device may well finish before the call returns.
    const TimePoint since = request.large && load.large == 0 ? members_.loop.now() : load.since;
    Posted posted = Posted::later;
    try {
        posted = member.rail->post(request.for_rail(member), &request.completion);
    } catch (const Exception& exception) {
        if (!unregistered_.add(member, request.region, Unregistered::Why::failed)) throw;
        warn_of_registration(member.stats.device, exception);
        return dispatch(request);
    }
    if (posted == Posted::unregistered) unregistered_on_ = &member;
    if (posted != Posted::pending) return posted;

    load.since = since;
    if (request.large) load.alone = load.large++ == 0;
    on_posted(member, request);
    return posted;
}

void Striper::on_posted(Member& member, Request& request) noexcept {
    Load& load = loads_[member.index];
    request.member = &member;
    load.requests.push_back(request);
    load.bytes += request.size;
    ++member.requests;
    members_.note_use();
}

// ---- Completing

// They complete in the order of their posting. If one is repeated, so then are all that had to follow it.
[[gnu::flatten]] void Striper::collect(Member& member) noexcept {
    Load& load = loads_[member.index];
    std::size_t large_bytes = 0;
    while (!load.requests.empty() && load.requests.front().completion.status == Completion::succeeded) {
        Request& request = load.requests.front();
        load.bytes -= request.size;
        --member.requests;
        ++member.answers;
        if (request.large) {
            --load.large;
            large_bytes += request.size;
        }
        if (request.verb == Verb::write) member.stats.bytes_written += request.size;
        if (request.verb == Verb::read) member.stats.bytes_read += request.size;
        if (&member == members_.home) {
            const bool only_acknowledged = request.verb == Verb::write && !request.confirmed;
            unconfirmed_ = only_acknowledged ? hull_of(unconfirmed_, request.hull) : MemoryRange();
        }
        finish(request, request.completion);
    }
    if (confirmation_.status == Completion::succeeded) confirming_ = {};
    if (large_bytes == 0) return;
    const TimePoint now = members_.loop.now();
    member.pace.measure(large_bytes, now - std::exchange(load.since, now), std::exchange(load.alone, false));
}

void Striper::finish(Request& request, Completion completion) noexcept {
    *request.cookie = completion;
    --request_count_;
    delete &request;
}

bool Striper::quiesce() noexcept {
    bool quiet = !registration_ || *registration_ != Registration::running;
    registration_timer_.stop();
    for (Member& member : members_) quiet = (member.rail == nullptr || member.rail->quiesce()) && quiet;
    if (!quiet) return false;
    while (!requests_.empty()) {
        Request& request = requests_.front();
        finish(request,
               {request.completion.status == Completion::revoked ? Completion::revoked : Completion::failed});
    }
    return true;
}

// ---- Repeating

void Striper::on_retired(Member& member) noexcept {
    borrowed_keys.on_retired(member);
    if (&member == members_.home) unconfirmed_ = confirming_ = {};
    Load& load = loads_[member.index];
    load.bytes = load.large = member.requests = 0;
    while (!load.requests.empty()) {
        Request& request = load.requests.pop_front();
        if (request.completion.status == Completion::revoked) {
            finish(request, {Completion::revoked});
        } else if (is_atomic(request.verb)) {
            finish(request, {Completion::not_repeated});
        } else {
            request.completion = {};
            request.member = nullptr;
            member.stats.bytes_repeated += request.size;
            ++waiting_;
        }
    }
}

void Striper::resume() noexcept {
    for (auto next = requests_.begin(); waiting_ != 0 && next != requests_.end(); ++next) {
        if ((*next).member == nullptr && &*next != registering_) repeat(*next);
    }
    rail_events_->on_rail_progress();
}

void Striper::repeat(Request& request) noexcept {
    Posted posted = Posted::declined;
    try {
        posted = dispatch(request);
        if (posted == Posted::unregistered) return register_for_repeat(request);
    } catch (const Exception&) {  // The request fails.
    }
    if (posted == Posted::later) return;
    --waiting_;
    if (posted != Posted::pending)
        finish(request, {posted == Posted::revoked ? Completion::revoked : Completion::not_repeated});
}

void Striper::register_for_repeat(Request& request) {
    if (registering_ != nullptr) return;
    auto registration = std::make_shared<std::atomic<Registration>>(Registration::running);
    run_in_background(members_.loop, [registration, step = slow_registration(*request.region).run]() mutable {
        Registration result = Registration::succeeded;
        try {
            if (step) std::exchange(step, nullptr)();
        } catch (...) {
            result = Registration::failed;
        }
        *registration = result;
    });
    registration_ = std::move(registration);
    registering_ = &request;
    registration_backoff_ = {};
    members_.loop.start_after(registration_timer_, registration_backoff_.next());
}

// It is polled, as a worker that is going cancels whatever it awaits, and the memory must outlast the step.
void Striper::await_registration() noexcept {
    if (*registration_ == Registration::running)
        return members_.loop.start_after(registration_timer_, registration_backoff_.next());
    Request& request = *std::exchange(registering_, nullptr);
    if (*registration_ == Registration::failed) {
        --waiting_;
        finish(request, {Completion::not_repeated});
    }
    resume();
}

}  // namespace belay::detail::multirail
