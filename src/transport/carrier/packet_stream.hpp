#pragma once

#include "transport/carrier/carrier.hpp"

namespace belay::detail {

/// Frames, packed into numbered packets so that they can be put back in order. No more are sent than the peer
/// has slots for, because a packet that finds none holds up a library's other traffic, or piles up inside it.
class PacketStream : Immovable {
public:
    /// Every packet starts with one. docs/wire.md tells more.
    struct Header {
        enum Kind : std::uint32_t { frames, credit, greeting };

        std::uint64_t cookie;  ///< It names the receiver, as addresses are reused.
        std::uint64_t number;
        std::uint64_t read;  ///< How many of the receiver's packets the sender has read.
        Kind kind;
        std::uint32_t unused;
    };

    /// Enough to fill a fast link. Any more would only delay a recall, and spill out of the caches.
    static constexpr std::size_t most_unread_bytes = 2 * mebibyte;

    PacketStream(Carrier& carrier, std::uint64_t cookie);
    std::uint64_t cookie() const noexcept { return cookie_; }
    void set_peer_cookie(std::uint64_t cookie) noexcept { peer_cookie_ = cookie; }

    std::size_t max_payload() const noexcept;

    /// Whether large packets have left pages behind, which shrink() would give back.
    bool can_shrink() const noexcept { return can_shrink_; }
    void shrink() noexcept;

    // Sending.

    bool has_room() const noexcept {
        return opened_ - peer_read_ < Staging::window && unread_bytes() < most_unread_bytes &&
               !free_slots_.empty();
    }
    void add(ConstBytes head, std::span<const Piece> payload) noexcept;
    /// Has the peer answer with a packet of any kind.
    void greet() noexcept { due_ = Header::greeting; }
    /// Has the next flush() send a packet, even if there is nothing to say.
    void nudge() noexcept { due_ = due_.value_or(Header::credit); }
    void flush() noexcept;
    /// Whether a packet waits for the library to take it.
    bool stuck() const noexcept { return !sealed_.empty(); }
    void on_sent(std::size_t slot) noexcept;

    // Receiving.

    bool on_received(std::size_t slot, std::size_t size) noexcept;
    bool heard_from_peer() const noexcept { return heard_; }
    bool broken() const noexcept { return broken_; }
    /// The frames of the next packet, if it is here.
    std::optional<ConstBytes> front() const noexcept;
    void pop_front() noexcept;

private:
    struct Filled {
        std::size_t slot = 0, size = 0;
    };
    static constexpr std::size_t bare_slot = Staging::window;

    std::uint64_t unread_bytes() const noexcept {
        return peer_read_ == opened_ ? 0 : bytes_added_ - bytes_before_[peer_read_ % Staging::window];
    }
    bool send_without_copy(ConstBytes payload) noexcept;
    void write_header(std::size_t slot, Header::Kind kind) noexcept;
    void seal(Filled packet, Header::Kind kind) noexcept;
    void note_use(std::size_t size) noexcept;

    Carrier& carrier_;
    const Staging& staging_;
    std::uint64_t cookie_;
    std::uint64_t peer_cookie_ = 0;
    bool can_shrink_ = false;

    std::vector<std::size_t> free_slots_;
    std::array<std::size_t, Staging::send_slots> sealed_sizes_{};
    Filled open_;
    std::vector<Filled> sealed_;
    bool bare_slot_free_ = true;
    std::optional<Header::Kind> due_;
    std::uint64_t opened_ = 0;
    std::uint64_t peer_read_ = 0;
    std::uint64_t bytes_added_ = 0;
    std::array<std::uint64_t, Staging::window> bytes_before_{};  // It has an entry for each unread packet.

    std::array<Filled, Staging::window> arrived_;
    std::uint64_t read_ = 0;
    std::uint64_t read_as_told_ = 0;
    std::size_t bytes_read_untold_ = 0;
    bool heard_ = false;
    bool broken_ = false;
};

}  // namespace belay::detail
