#include "connection/credit.hpp"

#include <algorithm>

namespace belay::detail {

std::size_t initial_credit(const Options& options) noexcept {
    const std::size_t smallest_limit = std::min(options.peer_memory_limit, options.total_peer_memory_limit);
    return std::clamp(std::min(options.message_window, smallest_limit / 16), wire::item_cost, 256 * kibibyte);
}

bool SendWindow::take_or_ask(std::size_t cost, bool closing) {
    if (try_take(cost)) return true;
    if (asked_up_to_ == used_ + cost && asked_closing_ == closing) return false;
    asked_up_to_ = used_ + cost;
    asked_cost_ = std::max(asked_cost_, cost);
    asked_closing_ = closing;
    ++counters_.credit_stalls;
    outbox_.send_control(bytes_of(wire::Credit{wire::Kind::need, lane_, closing, asked_up_to_}));
    return false;
}

void SendWindow::on_credit(std::uint64_t limit) {
    wire::require(limit >= limit_, "the peer took credit back");
    limit_ = limit;
}

void SendWindow::on_reclaim() {
    // A peer that asks again and again without reading gets one answer, when it does read.
    if (outbox_.has_backlog()) return outbox_.after_backlog(reclaim_);
    // Senders that each kept a part of what they need could wait for one another for ever.
    const std::size_t kept = full() && !covers(asked_cost_) ? 0 : asked_cost_;
    if (limit_ - used_ > kept) waive(limit_ - used_ - kept);
}

void SendWindow::waive(std::size_t most) {
    const std::size_t amount = std::min(most, limit_ - used_);
    used_ += amount;
    outbox_.send_control(bytes_of(wire::Credit{.kind = wire::Kind::waive, .lane = lane_, .amount = amount}));
}

ReceiveWindow::ReceiveWindow(wire::Lane lane, std::size_t window, std::size_t largest, Loop& loop,
                             Outbox& outbox, PeerAccount& account)
    : lane_(lane),
      outbox_(outbox),
      account_(account),
      free_(initial_credit(loop.options())),
      window_(std::max(free_, std::min(window, account.limit() / 2))),
      largest_(largest),
      target_(free_),
      granted_(free_) {}

void ReceiveWindow::on_put_back(std::size_t cost) noexcept {
    unread_ += cost;
    settle_charge();
}

void ReceiveWindow::on_need(std::uint64_t up_to, bool closing) {
    wire::require(up_to >= received_ && up_to - received_ <= largest_, "the peer asked for too much credit");
    wanted_ = up_to;
    said_full_ = false;
    peer_closing_ = closing;
    target_ = window_;
    rebalance();
}

// A sender that waits needs as much more as it gave up. Its old need would be granted, and waived again.
void ReceiveWindow::on_waive(std::size_t amount) {
    on_arrival(amount);
    if (wanted_ > granted_) wanted_ += amount;
    on_taken(amount);
}

void ReceiveWindow::close() noexcept {
    closed_ = true;
    granted_ = wanted_ = received_;
    target_ = 0;
    retry_.unlink();
    reclaim_.unlink();
    settle_charge();
}

void ReceiveWindow::review() noexcept {
    if (reserved() <= target_ / 2 || reserved() > target_ || wanted_ > granted_ || oversized())
        return rebalance();
    leeway_ = reserved() - (target_ / 2);
}

void ReceiveWindow::rebalance() noexcept {
    settle_charge();
    if (closed_) return;
    // A peer that does not read gets no more credit, and so cannot make answers pile up.
    if (outbox_.has_backlog()) return outbox_.after_backlog(retry_);
    const bool waiting = wanted_ > granted_;
    const std::uint64_t taken = received_ - unread_;

    // Credit that nobody has asked for must leave room for those who do ask.
    const PeerMemory& total = account_.total();
    if (total.used() > total.limit() / 2) target_ = free_;
    if ((reserved() <= target_ / 2 || waiting) && taken + target_ >= wanted_) {
        if (grant(taken + target_) || (taken + free_ >= wanted_ && grant(taken + free_))) return;
    }
    // The window may be exceeded by one item, or else one larger than it could never be sent.
    if (!waiting) return;
    if (unread_ >= window_ && !peer_closing_) return say_full();
    if (grant(wanted_)) return;
    if (peer_closing_) {
        wanted_ = granted_;
        outbox_.send_control(bytes_of(wire::Credit{.kind = wire::Kind::no_credit, .lane = lane_}));
    } else {
        say_full();
        account_.total().when_freed(retry_);
        // A sender that has not been told that it must wait would keep its credit anyway.
        said_full_ ? account_.total().when_scarce(reclaim_) : reclaim_.unlink();
        account_.total().reclaim_credit();
    }
}

void ReceiveWindow::say_full() {
    if (!outbox_.peer_has(wire::rpc_lanes) || !wire::carries_messages(lane_)) return;
    if (std::exchange(said_full_, true)) return;
    outbox_.send_control(bytes_of(wire::Credit{.kind = wire::Kind::full, .lane = lane_, .amount = wanted_}));
}

bool ReceiveWindow::grant(std::uint64_t up_to) {
    if (up_to <= granted_) return true;
    const std::size_t after = up_to - received_ + unread_;
    if (after > free_ + charged_) {
        if (after > std::max(account_.limit(), largest_)) return false;
        if (!account_.may_promise(after - free_ - charged_)) return false;
    }
    granted_ = up_to;
    settle_charge();
    if (charged_ > 0) account_.total().when_scarce(reclaim_);
    outbox_.send_control(bytes_of(wire::Credit{.kind = wire::Kind::credit, .lane = lane_, .amount = up_to}));
    return true;
}

void ReceiveWindow::reclaim() noexcept {
    leeway_ = 0;
    target_ = free_;
    if (granted_ - received_ <= free_) return;
    outbox_.send_control(bytes_of(wire::Credit{.kind = wire::Kind::reclaim, .lane = lane_}));
}

void ReceiveWindow::settle_charge() noexcept {
    leeway_ = 0;
    const std::size_t due = reserved() > free_ ? reserved() - free_ : 0;
    const std::size_t before = std::exchange(charged_, due);
    if (due > before) {
        account_.charge(due - before);
    } else {
        account_.refund(before - due);
    }
}

}  // namespace belay::detail
