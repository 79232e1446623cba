#include "layers/kv/claimant.hpp"

#include <belay/worker.hpp>

#include "base/failure.hpp"
#include "base/log.hpp"

namespace belay::detail::kv {

using belay::rpc::Attachment;
using belay::rpc::Channel;

namespace {

using namespace std::chrono_literals;

// RPC lends no more in one call. And lending more pages than that at once would hold up the worker's revokes.
constexpr std::size_t tensors_per_call = 255;
constexpr std::size_t pages_per_call = 32768;

// The first attempt may find a connection that has died unnoticed. A peer that is gone should be told
// quickly.
constexpr std::size_t attempts_per_call = 3;
constexpr Duration pause_between_attempts = 5ms, longest_pause = 20ms;

constexpr Duration decline_timeout = 10s;
constexpr std::size_t most_declines = 65536;

// Lends the blocks of as many tensors as one call takes, from order.first_lent on.
std::vector<Attachment> lend_next(const NewTransfer& transfer) {
    const Order& order = transfer.order;
    const LeaseOptions terms{.access = order.writes ? Access::read : Access::write};
    std::vector<Attachment> lent;
    std::size_t page_count = 0;
    for (std::size_t view = order.first_lent;
         view < order.views.size() && lent.size() < tensors_per_call && page_count < pages_per_call; ++view) {
        const Layout& layout = transfer.blocks.cache->layouts[order.first_tensor + view];
        std::vector<Range> pages;
        for (Walk walk(layout, transfer.part, transfer.blocks.indices, order.views[view]); !walk.done();)
            pages.push_back(walk.next(SIZE_MAX));
        page_count += pages.size();
        lent.emplace_back(transfer.blocks.memory[view], std::move(pages), terms);
    }
    return lent;
}

Task<> carry_out(Worker& worker, std::shared_ptr<Ledger> ledger, Channel channel, NewTransfer transfer) {
    for (const Ledger::Entry& earlier : transfer.follows) {
        co_await ledger->when_reported(*earlier, worker);
        const Verdict verdict = ledger->verdict_of(*earlier).value();
        if (verdict.outcome == End::completed) continue;
        // A grant that is over would have told this transfer the same.
        if (verdict.error.application_code() != 0) verdict.error.raise();
        raise(Errc::task_failed, "an earlier transfer with the same ticket did not complete: {}",
              verdict.error.message());
    }
    Order& order = transfer.order;
    for (bool done = false; !done;) {
        const std::vector<Attachment> lent =
            order.blocks != 0 ? lend_next(transfer) : std::vector<Attachment>();
        done = lent.empty() || order.first_lent + lent.size() == order.views.size();
        order.claims = done && transfer.record->last;
        const std::vector<std::uint64_t> body = encode(order);
        co_await channel.call(move_method, std::as_bytes(std::span(body)), {transfer.timeout, lent});
        order.first_lent += lent.size();
    }
}

Verdict verdict_for(const Result<void>& result) {
    if (result) return {End::completed};
    const Error& error = result.error();
    if (error.application_code() == grant_expired) return {End::expired, error};
    if (error.application_code() == grant_revoked) return {End::revoked, error};
    switch (code_of(error)) {
        case Errc::cancelled: return {End::cancelled, error};
        case Errc::timed_out:
            return {End::timed_out,
                    Error(Errc::timed_out,
                          "its grant may never have been made, or its peer may be slow or stalled",
                          Effect::unknown)};
        // A ticket names an engine, so whatever else answers there, or hangs up, has taken a dead one's
        // place.
        case Errc::incompatible_peer:
        case Errc::closed:
        case Errc::peer_lost:
        case Errc::refused: return {End::peer_lost, error};
        default: return {End::failed, error};
    }
}

Task<> send_decline(Channel channel, Ticket ticket) {
    const Result<Message> answer =
        co_await channel.call(decline_method, bytes_of(ticket.id), {.timeout = decline_timeout}).result();
    if (!answer)
        log(LogLevel::info, "could not decline a grant of {}: {}", ticket.address, answer.error().message());
}

}  // namespace

void Claimant::start(NewTransfer transfer) {
    const Duration timeout = transfer.timeout;
    const Ledger::Entry record = transfer.record;
    // With the hold in the callback, the verdict comes before the report.
    auto decide = [ledger = ledger_, record, hold = std::move(transfer.hold)](const Result<void>& result) {
        ledger->decide(*record, verdict_for(result));
    };
    if (record->decided.stop_requested()) return;
    Channel channel = channel_to(transfer.address);
    worker_.spawn(carry_out(worker_, ledger_, std::move(channel), std::move(transfer)))
        .timeout(timeout)
        .stop_on(record->decided.get_token())
        .then(std::move(decide));
}

void Claimant::decline(const Ticket& ticket) {
    if (declines_.size() < most_declines) declines_.spawn(send_decline(channel_to(ticket.address), ticket));
}

Channel Claimant::channel_to(const std::string& address) {
    if (const auto known = channels_.find(address); known != channels_.end()) return known->second;
    // Peers that restart come back on new ports. A call that is under way keeps its own channel.
    if (channels_.size() >= next_sweep_) {
        std::erase_if(channels_, [](const auto& entry) {
            return entry.second.connection().state() != Connection::State::open;
        });
        next_sweep_ = (2 * channels_.size()) + 64;
    }
    return channels_[address] = Channel(worker_, address,
                                        {.max_attempts = attempts_per_call,
                                         .first_backoff = pause_between_attempts,
                                         .longest_backoff = longest_pause});
}

}  // namespace belay::detail::kv
