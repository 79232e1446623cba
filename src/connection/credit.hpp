// Flow control for one lane. Credit is memory that the receiver has set aside, so whatever is sent within
// it can be kept, and no lane ever holds up the link.
#pragma once

#include "connection/outbox.hpp"
#include "connection/peer_memory.hpp"
#include "connection/wire.hpp"

#include <belay/options.hpp>
#include <belay/stats.hpp>

namespace belay::detail {

/// The credit that every lane starts with. It is part of a connection's fixed cost, and is not charged.
std::size_t initial_credit(const Options& options) noexcept;

class SendWindow : Immovable {
public:
    SendWindow(wire::Lane lane, std::size_t credit, Outbox& outbox, Counters& counters) noexcept
        : lane_(lane), outbox_(outbox), counters_(counters), limit_(credit) {}

    wire::Lane lane() const noexcept { return lane_; }
    bool covers(std::size_t cost) const noexcept { return cost <= limit_ - used_; }
    /// Call it only if covers().
    void take(std::size_t cost) noexcept {
        used_ += cost;
        if (cost >= asked_cost_) asked_cost_ = 0;
    }
    bool try_take(std::size_t cost) noexcept {
        if (!covers(cost)) return false;
        take(cost);
        return true;
    }
    /// If the credit is lacking, this asks the peer for it. A `closing` sender is also told if there is none.
    bool take_or_ask(std::size_t cost, bool closing);
    bool asking() const noexcept { return asked_cost_ != 0; }
    /// Whether the peer has said that what was asked for last has to wait.
    bool full() const noexcept { return asking() && full_at_ == asked_up_to_; }
    /// Call it when nothing waits. It gives back credit that was granted for work that was cancelled since.
    void on_idle() {
        if (asked_cost_ != 0 && limit_ >= asked_up_to_) waive(std::exchange(asked_cost_, 0));
    }

    void on_credit(std::uint64_t limit);
    void on_full(std::uint64_t need) noexcept { full_at_ = need; }
    void on_refusal() noexcept { asked_up_to_ = asked_cost_ = 0; }
    /// Gives back the credit that nothing is waiting for.
    void on_reclaim();

private:
    void waive(std::size_t most);

    wire::Lane lane_;
    Outbox& outbox_;
    Counters& counters_;
    Job reclaim_{[this] { on_reclaim(); }};
    std::uint64_t limit_;
    std::uint64_t used_ = 0;
    std::uint64_t asked_up_to_ = 0;
    std::uint64_t full_at_ = 0;
    std::size_t asked_cost_ = 0;
    bool asked_closing_ = false;
};

class ReceiveWindow final : public Meter, Immovable {
public:
    /// `window` is how much may be unread before the sender waits, if more than the initial credit.
    /// `largest` is the highest single cost.
    ReceiveWindow(wire::Lane lane, std::size_t window, std::size_t largest, Loop& loop, Outbox& outbox,
                  PeerAccount& account);

    bool has_credit(std::size_t cost) const noexcept { return cost <= granted_ - received_; }
    /// Whether taking this much gives nothing to decide.
    bool has_leeway(std::size_t cost) const noexcept { return cost < leeway_; }

    void on_arrival(std::size_t cost) {
        wire::require(has_credit(cost), "the peer sent more than it had credit for");
        on_arrival_within_credit(cost);
    }
    void on_arrival_within_credit(std::size_t cost) noexcept {
        received_ += cost;
        unread_ += cost;
    }
    /// It needs both credit and leeway.
    void on_taken_on_arrival(std::size_t cost) noexcept {
        received_ += cost;
        leeway_ -= cost;
    }
    void on_taken(std::size_t cost) noexcept override {
        unread_ -= cost;
        if (!has_leeway(cost)) return review();
        leeway_ -= cost;
    }
    void on_put_back(std::size_t cost) noexcept override;

    void on_need(std::uint64_t up_to, bool closing);
    void on_waive(std::size_t amount);
    /// Whether the sender is waiting for credit.
    bool starved() const noexcept { return wanted_ > granted_; }
    /// Call it once nothing more will arrive.
    void close() noexcept;

private:
    std::size_t reserved() const noexcept { return granted_ - received_ + unread_; }
    bool oversized() const noexcept { return charged_ + free_ > target_; }
    BELAY_RARE void review() noexcept;
    void rebalance() noexcept;
    bool grant(std::uint64_t up_to);
    void say_full();
    void reclaim() noexcept;
    void settle_charge() noexcept;

    wire::Lane lane_;
    Outbox& outbox_;
    PeerAccount& account_;
    Job retry_{[this] { rebalance(); }};
    Job reclaim_{[this] { reclaim(); }};
    std::size_t free_;
    std::size_t window_;
    std::size_t largest_;
    std::size_t target_;  // The credit to keep open. It grows to the window once the sender needs more.
    std::uint64_t granted_;
    std::uint64_t received_ = 0;
    std::uint64_t wanted_ = 0;
    std::size_t unread_ = 0;
    std::size_t charged_ = 0;
    std::size_t leeway_ = 0;  // How much can be taken before review() can have anything to do.
    bool said_full_ = false;
    bool peer_closing_ = false;
    bool closed_ = false;
};

}  // namespace belay::detail
