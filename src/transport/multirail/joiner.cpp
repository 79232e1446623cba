#include "transport/multirail/joiner.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "transport/setup_steps.hpp"

namespace belay::detail::multirail {

namespace {

using namespace std::chrono_literals;

constexpr Duration first_pause = 10ms;
constexpr Duration longest_pause = 1s;
// Many connections may all be trying one dead rail, and each try keeps a thread for a second or two.
constexpr Duration pause_when_crowded = 200ms;
// A port may have no partner at all.
constexpr Duration longest_pause_between_searches = 60s;
// A rail that fails again sooner than this is flapping, and waits longer each time.
constexpr Duration steady_life = 10s;
// A probe stays out for longer each time, up to this, as the device repeats it at no cost to us.
constexpr Duration longest_probe = 4s;

Duration doubled(Duration first, unsigned times, Duration most) noexcept {
    constexpr unsigned most_times = 20;
    return std::min(first * (1 << std::min(times, most_times)), most);
}

}  // namespace

Joiner::Joiner(Members& members, Errands& errands, std::unique_ptr<Ports> ports, Pairing pairing,
               bool is_client, Events& events)
    : members_(members),
      errands_(errands),
      ports_(std::move(ports)),
      pairing_(std::move(pairing)),
      is_client_(is_client),
      events_(events) {
    for (Member& member : members) {
        attempts_.emplace_back([this] { start_due_attempts(); });
        pair(member, pairing_.likeliest(member.index));
    }
}

void Joiner::pair(Member& member, PortPair ports) {
    member.own_port = is_client_ ? ports.client : ports.server;
    member.stats.device = printable(pairing_.client_port(ports).name());
    member.stats.peer_device = printable(pairing_.server_port(ports).name());
    if (!is_client_) std::swap(member.stats.device, member.stats.peer_device);
}

void Joiner::adopt(Member& member, PortPair ports) {
    pair(member, ports);
    pairing_.settle(ports);
    Attempt& attempt = attempts_[member.index];
    attempt.joined_at = members_.loop.now();
    attempt.tried = true;
}

// Twice the time of a probe leaves as much for making the queue pairs.
Operation<void> Joiner::when_all_tried() {
    return all_tried_.wait(members_.loop).timeout(2 * first_probe_time(ports_->rail_timeout));
}

void Joiner::stop() noexcept {
    stopped_ = true;
    all_tried_.succeed();
    job_.unlink();
    for (Attempt& attempt : attempts_) {
        attempt.pause_timer.stop();
        attempt.task = {};
    }
}

void Joiner::on_down(const Member& member) {
    Attempt& attempt = attempts_[member.index];
    if (!is_client_) return members_.loop.schedule(job_);
    if (members_.loop.now() - attempt.joined_at >= steady_life) attempt.failures = 0;
    pause(member, longest_pause);
}

void Joiner::pause(const Member& member, Duration longest) {
    Attempt& attempt = attempts_[member.index];
    members_.loop.start_after(attempt.pause_timer, doubled(first_pause, attempt.failures++, longest));
}

void Joiner::on_offer(const Member& member, Offer offer) {
    Attempt& attempt = attempts_[member.index];
    if (offer.generation <= attempt.peers.generation) return;
    require(pairing_.is_valid(offer.ports) && pairing_.rail_of(offer.ports) == member.index &&
                (is_client_ ? offer.generation <= member.generation
                            : offer.generation - 1 <= member.halted_by_peer),
            "a rail was offered out of turn");
    attempt.peers = std::move(offer);
    is_client_ ? attempt.answered.succeed() : members_.loop.schedule(job_);
}

// Making a link polls its completion queue, so this must not run under one.
void Joiner::start_due_attempts() {
    for (Member& member : members_) {
        Attempt& attempt = attempts_[member.index];
        if (stopped_) return;
        if (member.state != Member::State::down || attempt.running || attempt.pause_timer.deadline() != never)
            continue;
        if (!is_client_ && attempt.peers.generation <= member.generation) continue;
        if (member.generation > 0 && errands_.is_crowded()) {
            members_.loop.start_after(attempt.pause_timer, pause_when_crowded);
        } else if (!is_client_) {
            attempt.task = members_.loop.spawn(answer(member));
        } else if (const std::optional<PortPair> ports = pairing_.next(member.index)) {
            attempt.task = members_.loop.spawn(propose(member, *ports));
        } else {
            pause(member, longest_pause_between_searches);
        }
    }
}

Task<> Joiner::propose(Member& member, PortPair ports) {
    Attempt& attempt = attempts_[member.index];
    attempt.running = true;
    pair(member, ports);
    std::unique_ptr<Link> link;
    try {
        const std::shared_ptr<LinkSetup> setup = ports_->begin(ports.client);
        Blob proposal = co_await make_proposal(errands_, setup);
        attempt.own = {++member.generation, ports, std::move(proposal)};
        events_.on_status_changed(member);
        while (attempt.peers.generation < member.generation) co_await attempt.answered.wait(members_.loop);
        if (attempt.peers.setup.empty()) raise(Errc::unsupported, "the peer cannot use its device");
        co_await accept_answer(errands_, setup, attempt.peers.setup);

        const Kind filler = Kind::filler;
        const Duration patience = first_probe_time(ports_->rail_timeout);
        const unsigned doublings = attempt.failures / (pairing_.is_settled(member.index) ? 1 : 4);
        co_await setup->reach_server(bytes_of(filler)).timeout(doubled(patience, doublings, longest_probe));
        if (pairing_.settle(ports)) link = setup->finish_rail();
    } catch (const Exception& exception) {
        log(LogLevel::debug, "{} does not reach the peer's {}: {}", member.stats.device,
            member.stats.peer_device, exception.error().message());
    }
    attempt.running = false;
    attempt.tried = true;
    if (std::ranges::all_of(attempts_, &Attempt::tried)) all_tried_.succeed();
    if (link) {
        attempt.joined_at = members_.loop.now();
        co_return events_.on_link_made(member, std::move(link));
    }
    // The server can let go of its half.
    if (std::exchange(member.halted, member.generation) != member.generation)
        events_.on_status_changed(member);
    pause(member, pairing_.is_settled(member.index) ? longest_pause : first_pause);
}

Task<> Joiner::answer(Member& member) {
    Attempt& attempt = attempts_[member.index];
    attempt.running = true;
    Offer offer = attempt.peers;
    member.generation = offer.generation;
    pair(member, offer.ports);
    std::unique_ptr<Link> link;
    try {
        const std::shared_ptr<LinkSetup> setup = ports_->begin(offer.ports.server);
        offer.setup = co_await answer_proposal(errands_, setup, offer.setup);
        link = setup->finish_rail();
    } catch (const Exception& exception) {
        log(LogLevel::debug, "{} cannot take the peer's {}: {}", member.stats.device,
            member.stats.peer_device, exception.error().message());
        offer.setup.clear();
        member.halted = member.generation;
    }
    attempt.running = false;
    attempt.own = std::move(offer);
    members_.loop.schedule(job_);  // A newer proposal may have come meanwhile.
    if (link) events_.on_link_made(member, std::move(link));
    events_.on_status_changed(member);
}

}  // namespace belay::detail::multirail
