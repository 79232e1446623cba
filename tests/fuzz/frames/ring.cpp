// A shared ring, whose peer may write anything anywhere. Until it does, every frame has to arrive intact.
#include "transport/shm/ring.hpp"
#include "frames/parsers.hpp"

#include <deque>

namespace belay::fuzz {

using namespace detail;

namespace {

constexpr std::size_t ring_size = 64 * kibibyte;

/// A reader that can be shown forgeries with the stamps that it expects.
class ForgeableReader : public shm::RingReader {
public:
    using RingReader::RingReader;

    void forge(const RingStep& step) {
        const Word word = make_word(step.head_size, step.payload_size, Word{step.repeats} << 8);
        if (step.kind % RingStep::count == RingStep::forge) return word_at(data_ + offset_).store(word);
        word_at(data_).store((word & ~Word{0xFF}) | static_cast<std::uint8_t>((stamp_ + 1U) | first_stamp));
    }
};

class RingScene {
public:
    void perform(const RingStep& step) {
        const unsigned kind = step.kind % RingStep::count;
        honest_ = honest_ && kind <= RingStep::read;
        switch (kind) {
            case RingStep::write: return write(step);
            case RingStep::read: return read();
            case RingStep::forge:
            case RingStep::forge_first: return reader_.forge(step);
            case RingStep::scribble:
                std::memcpy(&memory_[step.head_size % (ring_size - sizeof step.payload_size)],
                            &step.payload_size, sizeof step.payload_size);
                return;
            default: consumed_ += static_cast<std::int32_t>(step.payload_size);
        }
    }

private:
    struct Written {
        View head, payload;
    };

    void write(const RingStep& step) {
        if (!writer_.has_room()) return check(!honest_ || !unread_.empty(), "a ring that was read has room");
        const View head = filler(1 + (step.head_size % max_head_size), ++count_);
        const View payload = filler(step.payload_size % (writer_.max_payload() + 1), 7 * count_);
        const Piece piece{const_cast<std::byte*>(payload.data()), payload.size()};
        writer_.write(head.size(), piece.size, step.repeats % 2 == 0,
                      [&](std::byte* frame) { copy_frame(frame, head, {&piece, 1}); });
        unread_.push_back({head, payload});
    }

    void read() {
        View head;
        View payload;
        const bool announced = reader_.has_record();
        const SmallFrame small = reader_.peek_small(reader_.load()),
                         landed = reader_.peek_landed(reader_.load(), 8);
        const shm::RingReader::Next next = reader_.read(head, payload);
        const auto agrees = [&](SmallFrame peeked, shm::RingReader::Next kind) {
            return peeked.head == nullptr ||
                   (next == kind && peeked.head == head.data() && head.size() == usual_head_size &&
                    peeked.size == payload.size());
        };
        check(agrees(small, shm::RingReader::Next::frame) &&
                  agrees(landed, shm::RingReader::Next::landed_frame),
              "a short way reads what the long way does");
        check(announced || next == shm::RingReader::Next::nothing, "a reader does not sleep on a record");
        if (next != shm::RingReader::Next::frame &&
            (honest_ || next != shm::RingReader::Next::landed_frame)) {
            return check(!honest_ || (unread_.empty() && next == shm::RingReader::Next::nothing),
                         "no frame is lost");
        }
        check(head.size() <= max_head_size && within_ring(head) && within_ring(payload),
              "a frame lies within the ring");
        if (honest_) {
            check(!unread_.empty() && same(head, unread_.front().head) &&
                      same(payload, unread_.front().payload),
                  "a frame arrives as it was sent");
            unread_.pop_front();
        }
        reader_.publish();
    }

    bool within_ring(View bytes) const {
        return fits(static_cast<std::size_t>(bytes.data() - memory_.data()), bytes.size(), ring_size);
    }

    Blob memory_ = Blob(ring_size);
    std::atomic<std::uint64_t> consumed_{0};
    shm::RingWriter writer_{memory_, consumed_};
    ForgeableReader reader_{memory_, consumed_};
    std::deque<Written> unread_;
    std::size_t count_ = 0;
    bool honest_ = true;
};

}  // namespace

void fuzz_ring(Input input) {
    RingScene scene;
    for (int count = 0; count < 64 && !input.empty(); ++count) {
        const auto step = input.take<RingStep>();
        for (unsigned done = 0; done <= step.repeats % 16U; ++done) scene.perform(step);
    }
}

}  // namespace belay::fuzz
