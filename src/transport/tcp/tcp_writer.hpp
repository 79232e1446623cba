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
    static constexpr std::size_t largest_copy = 16 * kibibyte;

    explicit TcpWriter(const Descriptor& socket) noexcept : socket_(socket) {}

    bool empty() const noexcept { return written_ == filled_ && !borrowing(); }
    bool borrowing() const noexcept { return !borrowed_.empty(); }
    bool has_room() const noexcept { return !borrowing() && filled_ < batch_size; }

    /// Call it only while has_room().
    void add(ConstBytes head, std::span<const Piece> payload);
    void stop_borrowing();
    /// Returns whether the socket took everything.
    bool write() noexcept;

private:
    static constexpr std::size_t batch_size = 64 * kibibyte;

    std::byte* extend(std::size_t size);
    void break_off() noexcept;

    const Descriptor& socket_;
    std::vector<std::byte> batch_;
    std::size_t written_ = 0;
    std::size_t filled_ = 0;
    std::vector<Piece> borrowed_;
};

}  // namespace belay::detail
