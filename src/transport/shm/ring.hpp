// A queue of frames from one process to another.
//
// A record is a word, a head and a payload, padded to whole cache lines. The reader polls the word itself,
// so a small message costs one cache-line transfer and no more. The word carries the ring's lap, which
// tells a new record from what the last lap left there. In a burst, records are padded to half lines instead,
// so that two small messages share a transfer.
#pragma once

#include "base/bytes.hpp"
#include "transport/framing.hpp"

#include <atomic>
#include <cstdint>

namespace belay::detail::shm {

inline void prefetch_for_writing(const std::byte* line) noexcept {
#ifdef __x86_64__
    asm("prefetchw %0" : : "m"(*line));  // The builtin would need -mprfchw.
#else
    __builtin_prefetch(line, 1);
#endif
}

class Ring {
public:
    /// The size of `memory` is a power of two. `consumed` is the reader's position, as it last published it.
    Ring(Bytes memory, std::atomic<std::uint64_t>& consumed) noexcept
        : data_(memory.data()), size_(memory.size()), consumed_(consumed) {}

    /// A `landed` payload is in the landing area, and the record has only its place.
    enum class Payload { here, landed };

    std::size_t size() const noexcept { return size_; }
    std::size_t max_payload() const noexcept { return size_ / 8; }

    /// From the lowest byte up: the lap's stamp, these flags, the head's size in two bytes, and the
    /// payload's in four. A record with no head ends the lap.
    using Word = std::uint64_t;

protected:
    static constexpr Word whole_line = (cache_line / 2) << 8;
    static constexpr Word payload_landed = 1 << 8;

    static std::uint8_t stamp_of(Word word) noexcept { return static_cast<std::uint8_t>(word); }
    Word make_word(std::size_t head_size, std::size_t payload_size, Word flags) const noexcept {
        return stamp_ | flags | (head_size << 16) | (payload_size << 32);
    }

    /// Every record leaves room after it for the one that ends the lap.
    bool fits_in_lap(std::size_t size) const noexcept {
        return offset_ + sizeof(Word) + size + cache_line <= size_;
    }
    std::size_t offset_after(std::size_t size, Word word) const noexcept {
        const std::size_t mask = ((word & whole_line) >> 8) | ((cache_line / 2) - 1);
        return (offset_ + sizeof(Word) + size + mask) & ~mask;
    }
    void start_lap() noexcept {
        lap_start_ += size_;
        offset_ = 0;
        stamp_ = static_cast<std::uint8_t>((stamp_ + 1U) | first_stamp);
    }

    std::uint64_t position() const noexcept { return lap_start_ + offset_; }
    static std::atomic_ref<Word> word_at(std::byte* record) noexcept {
        return std::atomic_ref(*reinterpret_cast<Word*>(record));
    }

    static constexpr std::uint8_t first_stamp = 0x80;  // No stamp is zero.
    // Of a lone record, fetching more than this ahead delays it by more than it saves.
    static constexpr std::size_t prefetched_alone = kibibyte;

    std::byte* data_;
    std::size_t size_;
    std::atomic<std::uint64_t>& consumed_;
    std::uint64_t lap_start_ = 0;
    std::size_t offset_ = 0;
    std::size_t likely_second_line_ = 0;  // Its distance from the first, if the last record had one.
    std::uint8_t stamp_ = first_stamp;
};

class RingWriter : public Ring {
public:
    using Ring::Ring;

    /// Whether the largest record fits, in this lap or the next.
    bool has_room() noexcept {
        if (position() - consumed_seen_ <= most_in_use_) return true;
        consumed_seen_ = consumed_.load(std::memory_order_acquire);
        return position() - consumed_seen_ <= most_in_use_;
    }

    /// `fill` is given where the head and the payload go.
    template <class Fill>
    void write(std::size_t head_size, std::size_t payload_size, bool in_burst, Fill fill,
               Payload payload = Payload::here) noexcept {
        if (!fits_in_lap(head_size + payload_size)) [[unlikely]] {
            word_at(data_ + offset_).store(make_word(0, 0, 0), std::memory_order_release);
            start_lap();
        }
        const Word word =
            make_word(head_size, payload_size,
                      (in_burst ? 0 : whole_line) | (payload == Payload::landed ? payload_landed : 0));
        std::byte* const record = data_ + offset_;
        offset_ = offset_after(head_size + payload_size, word);

        // Where the reader will look next, an old payload may happen to resemble a record.
        std::byte* const next = data_ + offset_;
        if (stamp_of(word_at(next).load(std::memory_order_relaxed)) == stamp_of(word)) [[unlikely]] {
            word_at(next).store(0, std::memory_order_relaxed);
        }
        fill(record + sizeof word);
        word_at(record).store(word, std::memory_order_release);
        if (in_burst)
            prefetch_from(prefetched_ahead, std::min(head_size + payload_size, prefetched_in_burst));
    }

    /// Takes back the lines of another such record, but for the first, which the reader is polling.
    void prefetch_like(std::size_t size) noexcept {
        size += sizeof(Word);
        likely_second_line_ = size > cache_line ? cache_line : 0;
        if (size > cache_line) prefetch_from(cache_line, std::min(size, prefetched_alone) - cache_line);
    }

    /// Starts to take the next record's cache lines from the reader, ahead of a write, and to fetch the line
    /// that the write will check.
    void prefetch_next() const noexcept {
        prefetch_for_writing(data_ + offset_);
        prefetch_for_writing(data_ + offset_ + likely_second_line_);
        __builtin_prefetch(data_ + offset_ + likely_second_line_ + cache_line);
    }

private:
    static constexpr std::size_t prefetched_ahead = 12 * cache_line;
    static constexpr std::size_t prefetched_in_burst = 8 * kibibyte;

    void prefetch_from(std::size_t ahead, std::size_t size) const noexcept {
        const std::size_t end = ahead + size;
        do prefetch_for_writing(data_ + ((offset_ + ahead) & (size_ - 1)));
        while ((ahead += cache_line) < end);
    }

    std::uint64_t consumed_seen_ = 0;
    // It leaves what the largest record may waste at the end of a lap, that record, and the word after it.
    std::size_t most_in_use_ = size_ - (2 * (max_head_size + max_payload() + (2 * cache_line))) - cache_line;
};

class RingReader : public Ring {
public:
    using Ring::Ring;

    enum class Next { nothing, frame, landed_frame, malformed };

    /// The word of the next record, if there is one. The peer could change it, so it is read just once.
    Word load() const noexcept { return word_at(data_ + offset_).load(std::memory_order_acquire); }
    bool has_record() const noexcept { return stamp_of(load()) == stamp_; }
    /// Lets the second line of a record cross along with the first, instead of after it.
    void prefetch_next() const noexcept { __builtin_prefetch(data_ + offset_ + likely_second_line_); }

    /// The frame stays in place until the next publish().
    Next read(ConstBytes& head, ConstBytes& payload) noexcept {
        Word word = load();
        if (stamp_of(word) != stamp_) return Next::nothing;
        if (static_cast<std::uint16_t>(word >> 16) == 0) [[unlikely]] {
            start_lap();
            word = load();
            if (stamp_of(word) != stamp_) return Next::nothing;
        }
        const std::size_t head_size = static_cast<std::uint16_t>(word >> 16), payload_size = word >> 32;
        if (head_size > max_head_size || !fits_in_lap(head_size + payload_size)) return Next::malformed;
        head = {data_ + offset_ + sizeof word, head_size};
        payload = {head.data() + head_size, payload_size};
        // The payload crosses over while its destination is being found.
        likely_second_line_ = 0;
        if (sizeof word + head_size + payload_size > cache_line) {
            likely_second_line_ = cache_line;
            const std::size_t fetched = std::min(sizeof word + head_size + payload_size, prefetched_alone);
            for (std::size_t at = cache_line; at < fetched; at += cache_line)
                __builtin_prefetch(data_ + offset_ + at);
        }
        offset_ = offset_after(head_size + payload_size, word);
        return (word & payload_landed) != 0 ? Next::landed_frame : Next::frame;
    }

    /// Shorter ways to read the two usual kinds of record. Each returns nothing for any other, and leaves the
    /// record where it is until pass().
    SmallFrame peek_small(Word word) const noexcept {
        const std::size_t payload_size = word >> 32;
        const bool suits =
            static_cast<std::uint32_t>(word & ~whole_line) == make_word(usual_head_size, 0, 0) &&
            payload_size <= few_bytes && fits_in_lap(usual_head_size + payload_size);
        return suits ? SmallFrame{data_ + offset_ + sizeof word, payload_size} : SmallFrame();
    }
    /// This frame's payload is the place where the real one has landed.
    SmallFrame peek_landed(Word word, std::size_t place_size) const noexcept {
        const bool suits = (word & ~whole_line) == make_word(usual_head_size, place_size, payload_landed) &&
                           fits_in_lap(usual_head_size + place_size);
        return suits ? SmallFrame{data_ + offset_ + sizeof word, place_size} : SmallFrame();
    }
    void pass(Word word, SmallFrame frame) noexcept {
        offset_ = offset_after(usual_head_size + frame.size, word);
    }
    /// Passes up to `most` records, for as long as `peek` gives a frame.
    template <class Peek>
    void read_run(std::size_t most, bool is_behind, Peek peek) noexcept {
        RingReader reader = *this;  // A copy can stay in registers.
        for (; most > 0; --most) {
            const Word word = reader.load();
            const SmallFrame frame = peek(reader, word);
            if (frame.head == nullptr) break;
            reader.pass(word, frame);
            if (is_behind) reader.prefetch_backlog();
        }
        offset_ = reader.offset_;
    }
    /// Says that the next record is likely to be like this one.
    void expect_like(SmallFrame frame) noexcept {
        likely_second_line_ = sizeof(Word) + usual_head_size + frame.size > cache_line ? cache_line : 0;
    }
    /// Returns the head of the record that read() would give, or nothing.
    ConstBytes next_head() const noexcept {
        const Word word = load();
        const std::size_t size = static_cast<std::uint16_t>(word >> 16);
        return stamp_of(word) == stamp_ && fits_in_lap(size) ? ConstBytes(data_ + offset_ + sizeof word, size)
                                                             : ConstBytes();
    }
    /// Call it only well behind the writer, from which it would otherwise take lines.
    void prefetch_backlog() const noexcept {
        __builtin_prefetch(data_ + offset_ + (12 * cache_line));
        __builtin_prefetch(data_ + offset_ + (13 * cache_line));
    }

    /// Whether what has been read is worth a cache-line transfer.
    bool owes_room() const noexcept { return position() >= next_publication_; }
    /// Gives it back to the writer if so.
    bool publish() noexcept {
        if (!owes_room()) return false;
        next_publication_ = position() + (size_ / 8);
        consumed_.store(position(), std::memory_order_release);
        return true;
    }

private:
    std::uint64_t next_publication_ = size_ / 8;
};

}  // namespace belay::detail::shm
