#pragma once

#include "base/queue.hpp"
#include "transport/carrier/carrier.hpp"

namespace belay::detail {

/// Frames, packed into numbered packets so that they can be put back in order. No more are sent than the peer
/// has slots for, because a packet that finds none holds up a library's other traffic, or piles up inside it.
class PacketStream : Pinned {
public:
    /// Every packet starts with one. docs/wire.md tells more.
    struct Header {
        enum Kind : std::uint32_t { frames, credit, greeting };

        std::uint64_t
            cookie;  ///< The receiver's. An endpoint's address may have been another's a moment ago.
        std::uint64_t number;
        std::uint64_t read;  ///< How many of the receiver's packets the sender is through with.
        Kind kind;
        std::uint32_t unused;
    };

    PacketStream(Carrier& carrier, std::uint64_t cookie);
    void set_peer_cookie(std::uint64_t cookie) noexcept { peer_cookie_ = cookie; }

    std::size_t max_payload() const noexcept;

    // Sending.

    bool has_room() const noexcept { return opened_ - peer_read_ < Staging::window && !free_slots_.empty(); }
    void add(ConstBytes head, std::span<const Piece> payload) noexcept;
    /// Has the peer answer with a packet of any kind.
    void greet() noexcept { due_ = Header::greeting; }
    void flush() noexcept;
    /// Whether the library has turned a packet down, for now.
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

    void seal(Filled packet, Header::Kind kind) noexcept;

    Carrier& carrier_;
    const Staging& staging_;
    std::uint64_t cookie_;
    std::uint64_t peer_cookie_ = 0;

    std::vector<std::size_t> free_slots_;
    Filled open_;
    Queue<Filled> sealed_;
    bool bare_slot_free_ = true;
    std::optional<Header::Kind> due_;
    std::uint64_t opened_ = 0;
    std::uint64_t peer_read_ = 0;

    std::array<Filled, Staging::window> arrived_;
    std::uint64_t read_ = 0;
    std::uint64_t read_as_told_ = 0;
    bool heard_ = false;
    bool broken_ = false;
};

}  // namespace belay::detail
