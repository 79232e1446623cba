#pragma once

#include "base/descriptor.hpp"
#include "runtime/loop.hpp"

namespace belay::detail {

/// While a connection trades small messages briskly, or receives bulk data, reads its socket in every turn
/// instead of waiting for epoll. That saves the receiver a system call, and the sender the wake-up of the
/// epoll set.
class ExchangePoller final : Poller, Immovable {
public:
    /// `watch` is the socket's. `read` delivers what has arrived, and returns how many bytes that was.
    ExchangePoller(Loop& loop, const Descriptor& socket, Watch& watch,
                   std::function<std::size_t()> read) noexcept
        : loop_(loop), socket_(socket), watch_(watch), read_(std::move(read)) {}
    ~ExchangePoller() { stop(); }

    /// If so, the watch is stopped.
    bool active() const noexcept { return linked(); }
    void on_write() noexcept { answered_ = true; }
    /// Call it after reading on the watch's word, unless the socket is too full to write.
    void on_read(std::size_t size) noexcept;
    /// Starts the watch again, for input only. Returns false if the kernel has no memory for that.
    bool hand_back() noexcept;
    void stop() noexcept;

private:
    // The end of a large frame is often a small read.
    static constexpr unsigned small_reads_amid_bulk = 3;

    void note_size(std::size_t size) noexcept;
    std::size_t poll() override;
    bool arm() override { return hand_back(); }

    Loop& loop_;
    const Descriptor& socket_;
    Watch& watch_;
    std::function<std::size_t()> read_;
    std::uint64_t last_read_turn_ = 0;
    unsigned exchanges_ = 0;
    unsigned reads_ = 0;
    unsigned small_reads_ = small_reads_amid_bulk;  // Since the last bulk data.
    unsigned empty_reads_ = 0;
    bool answered_ = false;
    bool holds_place_ = false;
};

}  // namespace belay::detail
