#include "interop/fabric/engine/mover.hpp"

#include <limits>

namespace belay::fabric::detail {

namespace {

using namespace std::chrono_literals;
using Phase = Ticket::Phase;

// A provider says "try again" while it connects, and for ever if the client is dead.
constexpr Duration first_retry = 50us;
constexpr Duration slowest_retry = 20ms;
// An error breaks the connection, and ofi_rxm takes up to 10 ms to notice and start another.
constexpr Duration rest_after_error = 25ms;
// A client that has timed out once gets this long to accept a post, so that its transfers fail promptly.
constexpr Duration patience_with_lost_client = 100ms;
// Time enough for a healthy client to finish the pieces that it has.
constexpr Duration longest_drain = 250ms;

Error abandoned_transfer() noexcept { return Error(Errc::cancelled); }

}  // namespace

Mover::Mover(Endpoint& endpoint, Intake& intake, Registrations& registrations, Chute<Unchecked>& checksums,
             const Options& options) noexcept
    : endpoint_(endpoint),
      intake_(intake),
      registrations_(registrations),
      checksums_(checksums),
      max_in_flight_(options.max_in_flight),
      max_per_client_(options.max_in_flight_per_client),
      piece_size_(std::min(options.piece_size, endpoint.provider().info()->ep_attr->max_msg_size)),
      peer_timeout_(options.peer_timeout) {}

void Mover::run() {
    for (;;) {
        Intake::Mail mail = intake_.collect();
        const std::optional<TimePoint> stop_by = mail.stop_by;
        admit(std::move(mail));
        poll();
        if (now_ >= stop_by.value_or(never)) return;
        expire();
        serve();

        const TimePoint due = std::min(tidy(), stop_by.value_or(never));
        if (stop_by && busy_.empty()) return;
        if (intake_.may_sleep()) endpoint_.wait(due, !busy_.empty());
    }
}

bool Mover::drain_reads() {
    const auto is_read = [](const auto& posted) {
        return posted.second->job->order().direction == Direction::from_client;
    };
    const TimePoint limit = Clock::now() + longest_drain;
    while (std::ranges::any_of(by_piece_, is_read)) {
        if (now_ >= limit) return false;
        endpoint_.wait(limit, true);
        poll();
    }
    return true;
}

void Mover::give_up(bool fenced) {
    admit(intake_.collect_last());
    const Error stopped(Errc::cancelled, "the service was stopped");
    for (Lane* lane : busy_) {
        while (fenced && !lane->posted.empty()) finish(lane->posted.begin(), stopped);
        fail_all(*lane, stopped);
        if (lane->removal) lane->removal->set_value();
    }
}

Mover::Lane& Mover::lane_of(const std::shared_ptr<Peer>& peer) {
    Lane& lane = lanes_[peer.get()];
    if (!lane.peer) lane.peer = peer;
    return lane;
}

void Mover::admit(Intake::Mail mail) {
    while (!mail.submitted.empty()) {
        const auto ticket = mail.submitted.begin();
        Lane& lane = lane_of(ticket->peer);
        lane.queued.splice(lane.queued.end(), mail.submitted, ticket);
        if (!std::exchange(lane.listed, true)) busy_.push_back(&lane);
        by_job_.emplace(ticket->job.get(), ticket);
        if (ticket->deadline != never) deadlines_.emplace(ticket->deadline, ticket->job.get());
    }
    for (const std::shared_ptr<Job>& job : mail.withdrawn) {
        if (const auto known = by_job_.find(job.get()); known != by_job_.end()) withdraw(known->second);
    }
    for (Removal& removal : mail.removals) {
        Lane& lane = lane_of(removal.peer);
        lane.removal = std::move(removal.done);
        if (!lane.listed) forget(lane);
    }
}

void Mover::withdraw(Position ticket) {
    if (ticket->phase == Phase::queued || ticket->phase == Phase::ready) {
        finish(ticket, abandoned_transfer());
    } else if (ticket->phase == Phase::posted) {
        ticket->phase = Phase::dropped;
        count_abandoned(lane_of(ticket->peer));
    }
}

void Mover::count_abandoned(const Lane& lane) {
    Abandoned& abandoned = abandoned_[lane.peer->handle];
    ++abandoned.pieces;
    abandoned.heard = std::max(abandoned.heard, lane.heard);
}

void Mover::poll() {
    // The clock is read first, so that what finished before a deadline is seen before that deadline is.
    now_ = Clock::now();
    results_.clear();
    endpoint_.poll(results_);
    for (const PieceResult& result : results_) complete(result);
}

void Mover::complete(const PieceResult& result) {
    const auto known = by_piece_.extract(result.piece);
    if (known.empty()) return;  // ofi_rxm reports errors of its own, with no context
    const Position ticket = known.mapped();
    Lane& lane = lane_of(ticket->peer);
    lane.heard = Clock::now();  // not now_, since the poll may have waited for a registration
    if (const auto held = abandoned_.find(lane.peer->handle); held != abandoned_.end()) {
        held->second.heard = lane.heard;
    }
    if (result.error) {
        lane.resting_until = Clock::now() + rest_after_error;
        return finish(ticket, result.error);
    }
    lane.lost = false;
    ticket->moved += ticket->piece.local.iov_len;
    if (ticket->phase != Phase::posted) return finish(ticket, abandoned_transfer());
    if (ticket->moved == ticket->memory.size()) return finish(ticket, std::nullopt);
    ticket->phase = Phase::ready;
    lane.ready.splice(lane.ready.end(), lane.posted, ticket);
}

void Mover::expire() {
    while (!deadlines_.empty() && deadlines_.begin()->first <= now_) {
        const Position ticket = by_job_.at(deadlines_.begin()->second);
        fail(ticket,
             failure(Errc::timed_out, "the transfer with client {} missed its deadline", ticket->peer->id));
    }
    for (Lane* lane : busy_) {
        if (now_ < silence_limit(*lane)) continue;
        lane->lost = true;
        fail_all(*lane, failure(Errc::peer_lost, "client {} has not answered within peer_timeout ({} ms)",
                                lane->peer->id, peer_timeout_ / 1ms));
    }
}

TimePoint Mover::silence_limit(const Lane& lane) const noexcept {
    const bool anybody_waits = lane.has_unposted() || lane.posted.size() > lane.stranded;
    if (!anybody_waits) return never;
    if (lane.started() == 0) {
        const auto held = abandoned_.find(lane.peer->handle);
        return held == abandoned_.end() ? never : after(held->second.heard, peer_timeout_);
    }
    const bool impatient = lane.lost && lane.posted.empty();
    return after(lane.heard, impatient ? std::min(peer_timeout_, patience_with_lost_client) : peer_timeout_);
}

// Whoever is served goes to the back, where the same pass comes to it again.
void Mover::serve() {
    for (auto next = busy_.begin(); next != busy_.end();) {
        const auto current = next++;
        if (!advance(**current)) continue;
        busy_.splice(busy_.end(), busy_, current);
        if (next == busy_.end()) next = current;
    }
}

// A client that accepts no posts thus takes one place in flight, and no more.
bool Mover::advance(Lane& lane) {
    if (now_ < lane.resting_until) return false;
    if (lane.ready.empty()) {
        const bool has_room = in_flight_ < max_in_flight_ && lane.started() < max_per_client_;
        // Abandoned work must not land on top of a later transfer.
        const bool has_abandoned = abandoned_.contains(lane.peer->handle);
        if (lane.queued.empty() || !has_room || has_abandoned) return false;
        if (!start(lane, lane.queued.begin())) return true;
    }
    return post(lane, lane.ready.begin());
}

// False if that was the end of the ticket.
bool Mover::start(Lane& lane, Position ticket) {
    const Order& order = ticket->job->order();
    std::optional<Error> error;
    try {
        if (ticket->job->abandoned()) {
            error = abandoned_transfer();
        } else {
            ticket->memory = ticket->job->memory();
        }
        if (!ticket->memory.empty()) {
            const std::uint64_t remote = order.advertisement.remote_address;
            if (ticket->memory.size() > std::numeric_limits<std::uint64_t>::max() - remote) {
                failure(Errc::out_of_bounds,
                        "{} bytes at remote address {} pass the end of the address space",
                        ticket->memory.size(), remote)
                    .raise();
            }
            const Use use =
                order.direction == Direction::to_client ? Use::source : Use::source_or_destination;
            // Nobody could invalidate memory that is freed with the job.
            const bool may_cache = !ticket->job->embeds(ticket->memory);
            ticket->registration = registrations_.acquire(ticket->memory, use, may_cache);
        }
    } catch (...) {
        error = Error(std::current_exception());
    }
    if (!ticket->registration) {
        finish(ticket, error);
        return false;
    }
    if (lane.started() == 0) lane.heard = Clock::now();
    ticket->phase = Phase::ready;
    lane.ready.splice(lane.ready.end(), lane.queued, ticket);
    ++in_flight_;
    return true;
}

// False if the provider is not ready for this client.
bool Mover::post(Lane& lane, Position ticket) {
    const Order& order = ticket->job->order();
    const std::size_t size = std::min(ticket->memory.size() - ticket->moved, piece_size_);
    Piece& piece = ticket->piece;
    piece.local = {const_cast<std::byte*>(ticket->memory.data() + ticket->moved), size};
    piece.descriptor = Registrations::descriptor(ticket->registration);
    piece.remote = {order.advertisement.remote_address + ticket->moved, size, order.advertisement.key};

    const Result<bool> accepted = endpoint_.post(piece, order.direction, lane.peer->handle);
    if (!accepted) {
        finish(ticket, accepted.error());
        return true;
    }
    if (!*accepted) {
        lane.rest = std::clamp(lane.rest * 3 / 2, first_retry, slowest_retry);
        lane.resting_until = Clock::now() + lane.rest;
        return false;
    }
    lane.rest = {};
    // The client had nothing to answer until now, however long this thread was held up.
    if (lane.posted.empty()) lane.heard = Clock::now();
    ticket->phase = Phase::posted;
    ticket->effect = Effect::unknown;
    lane.posted.splice(lane.posted.end(), lane.ready, ticket);
    by_piece_.emplace(&piece, ticket);
    return true;
}

TimePoint Mover::tidy() {
    TimePoint due = deadlines_.empty() ? never : deadlines_.begin()->first;
    for (auto next = busy_.begin(); next != busy_.end();) {
        Lane& lane = **next;
        if (lane.has_unposted() || !lane.posted.empty()) {
            due = std::min(due, silence_limit(lane));
            if (lane.has_unposted() && lane.resting_until > now_) due = std::min(due, lane.resting_until);
            ++next;
            continue;
        }
        next = busy_.erase(next);
        lane.listed = false;
        if (lane.removal) forget(lane);
    }
    return due;
}

void Mover::forget(Lane& lane) {
    endpoint_.remove_peer(lane.peer->address);
    lane.removal->set_value();
    lanes_.erase(lane.peer.get());
}

void Mover::fail_all(Lane& lane, const Error& error) {
    for (Tickets* tickets : {&lane.posted, &lane.ready, &lane.queued}) {
        for (auto next = tickets->begin(); next != tickets->end();) fail(next++, error);
    }
}

// Resolves the transfer now, whether or not the fabric is done with it.
void Mover::fail(Position ticket, const Error& error) {
    if (ticket->phase == Phase::queued || ticket->phase == Phase::ready) return finish(ticket, error);
    if (ticket->phase == Phase::stranded) return;
    Lane& lane = lane_of(ticket->peer);
    if (ticket->phase == Phase::posted) count_abandoned(lane);
    ++lane.stranded;
    ticket->phase = Phase::stranded;
    --in_flight_;  // a stalled client keeps its own share, and gives back the others'
    deadlines_.erase({ticket->deadline, ticket->job.get()});
    ticket->job->resolve_without_context(error.with(Effect::unknown));
}

// The fabric is done with the ticket.
void Mover::finish(Position ticket, const std::optional<Error>& error) {
    Lane& lane = lane_of(ticket->peer);
    const Phase phase = ticket->phase;
    const Effect effect = ticket->effect;
    Unchecked done{std::move(ticket->job), ticket->memory, std::move(ticket->registration)};

    by_job_.erase(done.job.get());
    deadlines_.erase({ticket->deadline, done.job.get()});
    if (phase != Phase::queued && phase != Phase::stranded) --in_flight_;
    if (phase == Phase::dropped || phase == Phase::stranded) {
        if (--abandoned_.at(lane.peer->handle).pieces == 0) abandoned_.erase(lane.peer->handle);
    }
    if (phase == Phase::stranded) --lane.stranded;
    (phase == Phase::queued ? lane.queued : phase == Phase::ready ? lane.ready : lane.posted).erase(ticket);
    intake_.discharge();

    if (!error && done.job->order().options.checksum && checksums_.push(done)) return;
    // First, so that the context's destructor can invalidate its memory without waiting.
    done.registration.reset();
    if (phase == Phase::stranded) {
        done.job->release();
    } else if (error) {
        done.job->resolve(error->with(effect));
    } else {
        done.job->resolve(Receipt{.size = done.memory.size()});
    }
}

}  // namespace belay::fabric::detail
