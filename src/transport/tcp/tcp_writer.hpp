#pragma once

#include "base/descriptor.hpp"
#include "transport/link.hpp"

#include <sys/uio.h>

#include <vector>

namespace belay::detail {

/// Frames on their way into a socket: small ones copied together, then at most one large payload, which
/// goes from where it is.
class TcpWriter : Immovable {
public:
    /// After sixteen packets of one call, the kernel stops to work off their acknowledgements.
    static constexpr std::size_t within_sixteen_packets = 16 * (62 * kibibyte);

    explicit TcpWriter(const Descriptor& socket) noexcept : socket_(socket) {}

    bool empty() const noexcept { return written_ == filled_ && !borrowing(); }
    bool borrowing() const noexcept { return !borrowed_.empty(); }
    bool has_room() const noexcept { return !borrowing() && filled_ + usual_overshoot < batch_size_; }

    /// Call it only while has_room(). A payload larger than `largest_copy` is borrowed.
    void add(ConstBytes head, std::span<const Piece> payload, std::size_t largest_copy);
    /// Call it when the peer is likely to be idle, as it could do nothing while a large batch is filled.
    void start_small() noexcept { batch_size_ = smallest_batch; }
    void stop_borrowing();
    /// Returns whether the socket took everything.
    bool write() noexcept;
    /// Writes the batch and then `frames`, in one call. Returns how many of those it began. What is left of
    /// the last of them is copied. Call it only while has_room().
    std::size_t write_gathered(std::span<const GatheredFrame> frames);

    bool holds_much_memory() const noexcept { return batch_.size() > 2 * smallest_batch; }
    /// Frees that memory, unless it has been needed since the last call.
    void trim() noexcept;

private:
    // The kernel makes packets of just under 64 KiB, so a batch should end a little short of a multiple.
    static constexpr std::size_t smallest_batch = 64 * kibibyte, largest_batch = 512 * kibibyte;
    static constexpr std::size_t usual_overshoot = 17 * kibibyte;

    bool write_next(std::size_t size) noexcept;
    ssize_t write_parts(std::span<iovec> parts) noexcept;
    std::size_t consume_batch(std::size_t most) noexcept;
    std::byte* extend(std::size_t size);
    void break_off() noexcept;

    const Descriptor& socket_;
    std::vector<std::byte> batch_;
    std::size_t batch_size_ = smallest_batch;  // It grows while the socket keeps up.
    std::size_t written_ = 0;
    std::size_t filled_ = 0;
    std::size_t most_filled_ = 0;  // Since the last trim().
    std::vector<Piece> borrowed_;
};

}  // namespace belay::detail
