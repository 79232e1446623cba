// The one interface between the connection layer and a transport.
//
// A link moves frames reliably and in order. A frame is a small head, which is always copied, and a payload.
// A link calls its events only from the loop, never from inside one of its own functions.
#pragma once

#include <belay/access.hpp>
#include <belay/result.hpp>

#include "base/bytes.hpp"
#include "transport/native.hpp"

#include <memory>
#include <string>
#include <vector>

namespace belay::detail {

/// No head is longer, and no payload is in more pieces.
constexpr std::size_t max_head_size = 2112;
constexpr std::size_t max_pieces = 256;

struct Piece {
    std::byte* data;
    std::size_t size;
};

class BELAY_API LinkEvents {
public:
    /// A whole frame, valid during the call. A peer that shares the memory may be changing it.
    virtual void on_frame(ConstBytes head, ConstBytes payload) = 0;

    /// A frame whose payload is still on its way, and can go straight to where it belongs. Until all of it
    /// has been reported to on_payload(), the link asks for the destination anew before every copy.
    virtual void on_frame_head(ConstBytes head, std::size_t payload_size) = 0;
    /// Fills `pieces` with where the next bytes go, and returns how many it used: none to discard them.
    virtual std::size_t payload_destination(std::span<Piece> pieces) = 0;
    virtual void on_payload(std::size_t size) = 0;

    /// The immediate value of a native write, whose bytes are in place. It is ordered with frames.
    virtual void on_immediate(std::uint32_t value) = 0;
    /// The oldest pending native request has succeeded.
    virtual void on_native_done(std::uint64_t previous) = 0;
    /// Link::has_room() or Link::can_post() may have become true.
    virtual void on_room() = 0;
    /// Comes after every frame that arrived. `revoked` means that the oldest pending native request met a
    /// fence, which broke the link.
    virtual void on_link_lost(const Error& error) = 0;

protected:
    ~LinkEvents() = default;
};

struct LinkLimits {
    std::size_t max_payload = 0;
    std::size_t max_copied_payload = 0;  ///< send() borrows only payloads larger than this.
    std::size_t max_request_bytes = 0;   ///< Of one native request.
    std::size_t max_request_extents = 0;
    bool posts_are_synchronous = false;  ///< post() never returns `pending`.
    bool has_immediates = false;
    bool frames_overtake_posts = false;
    /// The owner's processor performs native operations, in a library that checks too little. So they are
    /// used only when asked for.
    bool native_is_emulated = false;
};

class BELAY_API Link : Pinned {
public:
    virtual ~Link() = default;

    /// Nothing is delivered before this, and nothing is lost.
    virtual void start(LinkEvents& events) = 0;
    /// On return there are no more events, no local memory is in use, and the peer will see the link lost.
    /// It may be called from an event; the link is destroyed later.
    virtual void stop() noexcept = 0;

    const LinkLimits& limits() const noexcept { return limits_; }
    virtual std::vector<std::string> devices() const { return {}; }

    // Frames.

    /// Whether send() can take a frame of any size.
    bool has_room() const noexcept { return has_room_; }
    /// Sends at once on an idle link, and otherwise by the end of the loop's turn.
    virtual void send(ConstBytes head, std::span<const Piece> payload) = 0;
    /// The same for one piece of at most LinkLimits::max_copied_payload, for a link that has a shorter way.
    virtual void send_copied(ConstBytes head, ConstBytes payload) {
        const Piece piece{const_cast<std::byte*>(payload.data()), payload.size()};
        send(head, {&piece, payload.empty() ? 0U : 1U});
    }
    /// Whether the last payload is still to be read from where it was. There is no room until it has been.
    virtual bool borrowing() const noexcept { return false; }
    /// Copies what is left of it.
    virtual void stop_borrowing() {}

    // Native operations, which a transport need not have.

    /// Fails with `unsupported`, and the reason, where only the checked path can reach `memory`.
    virtual Result<std::unique_ptr<Exposure>> expose(Region& /*region*/, Bytes /*memory*/,
                                                     Access /*access*/) {
        return Error(Errc::unsupported, "it has no native one-sided operations");
    }
    /// Null if the key cannot be used here. `size` is that of the exposed memory.
    virtual std::unique_ptr<Import> import_key(const NativeKey& /*key*/, std::size_t /*size*/) {
        return nullptr;
    }
    /// Whether post() can take any request, even after one more frame.
    virtual bool can_post() noexcept { return true; }
    /// Registers the request's local memory if that is needed, and throws if it cannot.
    virtual void make_usable(const NativeRequest& /*request*/) {}
    /// Needs the two above. Writes and atomics take effect in order and, unless the limits say otherwise,
    /// before later frames.
    virtual Posted post(const NativeRequest& /*request*/) { return {Posted::declined}; }
    /// Those three in one call, for a request of one extent and no immediate.
    virtual Posted try_post(const NativeRequest& request) {
        if (!can_post()) return {Posted::later};
        if (request.local != nullptr) make_usable(request);
        return post(request);
    }

protected:
    LinkLimits limits_;
    bool has_room_ = true;
};

}  // namespace belay::detail
