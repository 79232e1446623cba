#pragma once

#include <belay/detail/list.hpp>

#include "base/bytes.hpp"
#include "base/log.hpp"
#include "runtime/loop.hpp"

#include <cstddef>
#include <utility>

namespace belay::detail {

/// Is told when unread input is taken, or put back.
class Meter {
public:
    virtual void on_taken(std::size_t cost) noexcept = 0;
    virtual void on_put_back(std::size_t cost) noexcept = 0;

protected:
    ~Meter() = default;
};

/// What all peers together make a worker hold.
class PeerMemory : Immovable {
public:
    explicit PeerMemory(Loop& loop) noexcept : loop_(loop) {}

    std::size_t used() const noexcept { return used_; }
    std::size_t limit() const noexcept { return loop_.options().total_peer_memory_limit; }
    /// Runs `job` once some memory has been given back.
    void when_freed(Job& job) noexcept {
        if (!std::exchange(starved_before_, true)) {
            log(LogLevel::warning,
                "reached Options::peer_memory_limit or Options::total_peer_memory_limit: a peer waits to "
                "send, with {} bytes held for all",
                used_);
        }
        starved_.push_back(job);
    }
    /// Runs `job`, which asks a peer to return credit, at the next reclaim_credit().
    void when_scarce(Job& job) noexcept { reclaimable_.push_back(job); }
    void reclaim_credit() noexcept {
        while (!reclaimable_.empty()) loop_.schedule(reclaimable_.pop_front());
    }

private:
    friend class PeerAccount;

    Loop& loop_;
    std::size_t used_ = 0;
    bool starved_before_ = false;
    List<Runnable> starved_;
    List<Runnable> reclaimable_;
};

/// One peer's share of the PeerMemory.
class PeerAccount final : public Meter, Immovable {
public:
    explicit PeerAccount(PeerMemory& total) noexcept : total_(total) {}

    std::size_t used() const noexcept { return used_; }
    std::size_t limit() const noexcept { return total_.loop_.options().peer_memory_limit; }
    PeerMemory& total() const noexcept { return total_; }

    bool has_room(std::size_t size) const noexcept {
        return fits(used_, size, limit()) && fits(total_.used_, size, total_.limit());
    }
    /// Credit cannot be taken back from a peer that stalls. So that a few such peers do not hold up all the
    /// rest, the end of the total is kept for those that hold little.
    bool may_promise(std::size_t size) const noexcept {
        const std::size_t total = total_.limit();
        const bool modest = fits(used_, size, total / 16);
        const bool alone = used_ == total_.used_;
        return has_room(size) && (modest || alone || fits(total_.used_, size, total - (total / 8)));
    }
    void charge(std::size_t size) noexcept {
        used_ += size;
        total_.used_ += size;
    }
    void refund(std::size_t size) noexcept {
        if (size == 0) return;
        used_ -= size;
        total_.used_ -= size;
        while (!total_.starved_.empty()) total_.loop_.schedule(total_.starved_.pop_front());
    }

    void on_taken(std::size_t cost) noexcept override { refund(cost); }
    void on_put_back(std::size_t cost) noexcept override { charge(cost); }

private:
    PeerMemory& total_;
    std::size_t used_ = 0;
};

}  // namespace belay::detail
