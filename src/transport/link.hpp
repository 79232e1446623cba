// The interface through which a transport moves frames, reliably and in order.
//
// A frame is a small head, which is always copied, and a payload in host memory. A link calls its events
// only from the loop, and never from inside one of its own functions.
#pragma once

#include <belay/operation.hpp>
#include <belay/stats.hpp>

#include "memory/storage.hpp"
#include "transport/rail.hpp"

#include <string>
#include <vector>

namespace belay::detail {

/// No head is longer, and no payload is in more pieces.
constexpr std::size_t max_head_size = 2112;
constexpr std::size_t max_pieces = 256;
/// That of a message in one frame, for which a link may have a shorter way.
constexpr std::size_t usual_head_size = 16;

struct Piece {
    std::byte* data;
    std::size_t size;
};

/// A frame with a head of the usual size, and a payload of at most `few_bytes`, which follows it.
struct SmallFrame {
    const std::byte* head;
    std::size_t size;

    ConstBytes payload() const noexcept { return {head + usual_head_size, size}; }
};

/// A frame from Link::try_land(). It has a reference to the block that its payload is in.
struct LandedFrame {
    const std::byte* head;
    VirtualAddress start;
    std::size_t size;

    /// Takes over that reference, so call it exactly once.
    Buffer adopt_payload(BufferState& block) const noexcept {
        Buffer payload;
        Internals::state(payload) = Ref<BufferState>::adopt(&block);
        Internals::bytes(payload) = {start, size};
        return payload;
    }
};

/// One of the frames of a Link::send_gathered().
struct GatheredFrame {
    ConstBytes head;
    Piece payload;
};
constexpr std::size_t max_gathered_frames = 64, max_gathered_head_size = 24;

class BELAY_API LinkEvents {
public:
    /// Delivers a whole frame, which is valid during the call. A peer that shares memory may be changing it.
    virtual void on_frame(ConstBytes head, ConstBytes payload) = 0;
    /// Shows the head of the frame after the one that is about to be delivered, so that what it will touch
    /// can be fetched. A link need not call it, and does not among messages.
    virtual void on_frame_ahead(ConstBytes /*head*/) noexcept {}
    /// Delivers a frame from Link::try_land(). Its payload may be kept.
    virtual void on_landed_frame(ConstBytes head, Buffer&& payload) { on_frame(head, host_bytes(payload)); }
    /// These two deliver a run of such frames, which can then share their checks. Those that follow a
    /// Link::stop() are for the callee to drop.
    virtual void on_small_frames(std::span<const SmallFrame> frames) {
        for (const SmallFrame& frame : frames) on_frame({frame.head, usual_head_size}, frame.payload());
    }
    virtual void on_landed_frames(std::span<const LandedFrame> frames, BufferState& block) {
        for (const LandedFrame& frame : frames)
            on_landed_frame({frame.head, usual_head_size}, frame.adopt_payload(block));
    }

    /// Delivers a frame whose payload is still on its way, so that the payload can go straight to where it
    /// belongs. The link asks for the destination before every copy, and then reports the copy's size.
    virtual void on_frame_head(ConstBytes head, std::size_t payload_size) = 0;
    /// Fills `pieces` with where the next bytes go, and returns how many it used. None means to discard them.
    virtual std::size_t payload_destination(std::span<Piece> pieces) = 0;
    virtual void on_payload(std::size_t size) = 0;

    /// Delivers the immediate value of a native write, whose bytes are in place. It is ordered with frames.
    virtual void on_immediate(std::uint32_t value) = 0;
    /// Link::has_room() may have become true.
    virtual void on_room() = 0;
    /// Comes after every frame that arrived.
    virtual void on_link_lost(const Error& error) = 0;
    /// Comes instead if the fault is with this way to the peer, so that another way may still work.
    virtual void on_path_lost(const Error& error) { on_link_lost(error); }
    /// The device reports that its port is down. The link lasts if the port comes back soon.
    virtual void on_port_down() {}

protected:
    ~LinkEvents() = default;
};

struct LinkLimits {
    std::size_t max_payload = 0;
    std::size_t max_copied_payload = 0;  ///< send() borrows only payloads that are larger than this.
    std::size_t max_landed_payload = 0;
    std::size_t max_gathered_bytes = 0;  ///< Of all the payloads of one send_gathered().
};

class BELAY_API Link : Immovable {
public:
    virtual ~Link() = default;

    /// The link keeps what arrives before this call.
    virtual void start(LinkEvents& events) = 0;
    /// On return there are no more events, no payload is borrowed, and the peer will see the link lost. It
    /// may be called from an event. The link is destroyed later, once its rail has quiesced.
    virtual void stop() noexcept = 0;
    /// Delivers all that has arrived, within the call. Only a link from LinkSetup::finish_rail() needs it.
    virtual void drain() {}

    const LinkLimits& limits() const noexcept { return limits_; }
    virtual std::vector<std::string> devices() const { return {}; }
    /// Is ready once each further rail has been tried, or soon at the latest. It is empty if there are none.
    virtual Operation<void> when_rails_tried() { return {}; }
    virtual std::vector<RailStats> rail_stats() const { return {}; }
    /// The rail that was set up with the link, and lives as long. Null if the transport has only frames.
    virtual Rail* rail() noexcept { return nullptr; }

    /// Whether send() can take a frame of any size.
    bool has_room() const noexcept { return has_room_; }
    /// Sends at once on an idle link, and otherwise by the end of the loop's turn.
    virtual void send(ConstBytes head, std::span<const Piece> payload) = 0;
    /// A shorter way to send a payload in one piece, of at most LinkLimits::max_copied_payload. It may land,
    /// as by try_land().
    virtual void send_copied(ConstBytes head, ConstBytes payload) {
        const Piece piece{const_cast<std::byte*>(payload.data()), payload.size()};
        send(head, {&piece, payload.empty() ? 0U : 1U});
    }
    /// Sends a frame by copying its payload straight into what becomes a Buffer at the peer. Returns false,
    /// having sent nothing, if that cannot be done now. The head is of the usual size, and the payload has
    /// from 1 to LinkLimits::max_landed_payload bytes.
    virtual bool try_land(ConstBytes /*head*/, ConstBytes /*payload*/) { return false; }
    /// Sends frames straight from their payloads, and borrows none. Returns how many it took, from the first.
    /// If that is not all, there is no room.
    virtual std::size_t send_gathered(std::span<const GatheredFrame> /*frames*/) { return 0; }
    /// Whether a frame would now wait for the end of the turn.
    virtual bool in_burst() const noexcept { return false; }
    /// Whether the link has yet to read the last payload from where it was. Until it has, there is no room.
    virtual bool borrowing() const noexcept { return false; }
    /// Copies what is left of the borrowed payload.
    virtual void stop_borrowing() {}

protected:
    LinkLimits limits_;
    bool has_room_ = true;
};

}  // namespace belay::detail
