#pragma once

#include "transport/shm/landing.hpp"
#include "transport/shm/ring.hpp"

#include <array>

namespace belay::detail::shm {

/// Turns the records of a ring, and the payloads that have landed, into a link's events.
class FrameReader : Immovable {
public:
    FrameReader(Bytes memory, std::atomic<std::uint64_t>& consumed) noexcept : ring(memory, consumed) {}

    /// Delivers a frame of one of the usual kinds, without a look at the next. Returns false for any other.
    bool try_deliver_one(LinkEvents& events) {
        const Ring::Word word = ring.load();
        if (const SmallFrame frame = ring.peek_small(word); frame.head != nullptr) {
            ring.pass(word, frame);
            ring.expect_like(frame);
            events.on_frame({frame.head, usual_head_size}, frame.payload());
            return true;
        }
        const SmallFrame frame = ring.peek_landed(word, sizeof(Landed));
        const Landed place = place_in(frame);
        if (!landing.continues_block(place)) return false;
        ring.pass(word, frame);
        ring.expect_like(frame);
        deliver_landed(events, {frame.head, usual_head_size}, place);
        return true;
    }

    /// Delivers a run of up to `most` usual frames, or else one other. Returns how many that was.
    std::size_t deliver_next(LinkEvents& events, std::size_t most, bool in_burst) {
        most = std::min(most, longest_run);
        if (const std::size_t count = deliver_small_run(events, most)) return count;
        if (const std::size_t count = deliver_landed_run(events, most)) return count;
        return deliver_any(events, in_burst) ? 1 : 0;
    }

    RingReader ring;
    LandingReader landing;
    /// Whether frames are arriving faster than turns deliver them.
    bool is_behind = false;

private:
    static constexpr std::size_t longest_run = 64;

    // No frame gives an empty place, which no block admits.
    static Landed place_in(SmallFrame frame) noexcept {
        return frame.head != nullptr ? load_unaligned<Landed>(frame.payload().data()) : Landed();
    }

    std::size_t deliver_small_run(LinkEvents& events, std::size_t most) {
        std::array<SmallFrame, longest_run> frames;
        SmallFrame* end = frames.data();
        ring.read_run(most, is_behind, [&end](const RingReader& reader, Ring::Word word) {
            const SmallFrame frame = reader.peek_small(word);
            if (frame.head != nullptr) *end++ = frame;
            return frame;
        });
        const std::span run(frames.data(), end);
        if (run.empty()) return 0;
        ring.expect_like(run.back());
        events.on_small_frames(run);
        return run.size();
    }

    std::size_t deliver_landed_run(LinkEvents& events, std::size_t most) {
        std::array<LandedFrame, longest_run> frames;
        LandedFrame* end = frames.data();
        ring.read_run(most, is_behind, [&](const RingReader& reader, Ring::Word word) {
            const SmallFrame frame = reader.peek_landed(word, sizeof(Landed));
            const Landed place = place_in(frame);
            if (!landing.continues_block(place)) return SmallFrame();
            *end++ = landing.take(frame.head, place);
            return frame;
        });
        const std::span run(frames.data(), end);
        if (!run.empty()) events.on_landed_frames(run, landing.block());
        return run.size();
    }

    bool deliver_any(LinkEvents& events, bool in_burst) {
        ConstBytes head, payload;
        const RingReader::Next next = ring.read(head, payload);
        if (next == RingReader::Next::nothing) return false;
        if (is_behind) ring.prefetch_backlog();
        if (next == RingReader::Next::frame) [[likely]] {
            if (head.size() > usual_head_size && in_burst) events.on_frame_ahead(ring.next_head());
            events.on_frame(head, payload);
            return true;
        }
        const bool has_place = next == RingReader::Next::landed_frame && payload.size() == sizeof(Landed);
        const Landed place = has_place ? load_unaligned<Landed>(payload.data()) : Landed();
        landing.admit(place) ? deliver_landed(events, head, place) : report_malformed(events);
        return true;
    }

    void deliver_landed(LinkEvents& events, ConstBytes head, Landed place) {
        events.on_landed_frame(head, landing.take(head.data(), place).adopt_payload(landing.block()));
    }

    BELAY_RARE static void report_malformed(LinkEvents& events) { events.on_link_lost(malformed_frame()); }
};

}  // namespace belay::detail::shm
