// A queue of frames from one process to another.
//
// A record is a word, a head and a payload, padded to whole cache lines. The reader polls the word itself,
// so a small message costs one cache-line transfer and no more. The word carries the ring's lap, which
// tells a new record from what the last lap left there.
#pragma once

#include "base/bytes.hpp"
#include "transport/framing.hpp"

#include <atomic>
#include <bit>
#include <cstdint>

namespace belay::detail::shm {

class Ring {
public:
    /// The size of `memory` is a power of two. `consumed` is the reader's position, as it last published it.
    Ring(Bytes memory, std::atomic<std::uint64_t>& consumed) noexcept
        : data_(memory.data()),
          size_(memory.size()),
          lap_shift_(std::countr_zero(size_)),
          consumed_(consumed) {}

    std::size_t max_payload() const noexcept { return size_ / 8; }

protected:
    /// A record with no head fills the rest of the lap.
    struct Word {
        std::uint16_t stamp;
        std::uint16_t head_size;
        std::uint32_t payload_size;
    };

    static std::size_t record_size(std::size_t head_size, std::size_t payload_size) noexcept {
        return round_up(sizeof(Word) + head_size + payload_size, cache_line);
    }
    // Never zero.
    std::uint16_t stamp(std::uint64_t position) const noexcept {
        return static_cast<std::uint16_t>((position >> lap_shift_) | 0x8000U);
    }
    std::size_t left_in_lap() const noexcept { return size_ - (position_ & (size_ - 1)); }
    std::byte* at(std::uint64_t position) const noexcept { return data_ + (position & (size_ - 1)); }

    Word load(std::uint64_t position, std::memory_order order) const noexcept {
        return std::bit_cast<Word>(word(position).load(order));
    }
    void store(std::uint64_t position, Word value) const noexcept {
        word(position).store(std::bit_cast<std::uint64_t>(value), std::memory_order_release);
    }

    std::byte* data_;
    std::size_t size_;
    int lap_shift_;
    std::atomic<std::uint64_t>& consumed_;
    std::uint64_t position_ = 0;
    std::uint64_t consumed_seen_ = 0;

private:
    std::atomic_ref<std::uint64_t> word(std::uint64_t position) const noexcept {
        return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(at(position)));
    }
};

class RingWriter : public Ring {
public:
    using Ring::Ring;

    /// For the largest record, even if the lap has no room for it.
    bool has_room() noexcept {
        if (position_ - consumed_seen_ <= most_in_use_) return true;
        consumed_seen_ = consumed_.load(std::memory_order_acquire);
        return position_ - consumed_seen_ <= most_in_use_;
    }

    void write(ConstBytes head, std::span<const Piece> payload) noexcept {
        const std::size_t payload_size = size_of(payload);
        const std::size_t size = record_size(head.size(), payload_size);
        if (size > left_in_lap()) {
            store(position_, {stamp(position_), 0, 0});
            position_ += left_in_lap();
        }
        // Where the reader will look next, an old payload may happen to resemble a record.
        const std::uint64_t next = position_ + size;
        if (load(next, std::memory_order_relaxed).stamp == stamp(next)) store(next, {});

        copy_frame(at(position_) + sizeof(Word), head, payload);
        store(position_, {stamp(position_), static_cast<std::uint16_t>(head.size()),
                          static_cast<std::uint32_t>(payload_size)});
        position_ = next;
    }

private:
    std::size_t most_in_use_ = size_ - (2 * record_size(max_head_size, max_payload())) - cache_line;
};

class RingReader : public Ring {
public:
    using Ring::Ring;

    enum class Next { nothing, frame, malformed };

    bool has_record() const noexcept {
        return load(position_, std::memory_order_acquire).stamp == stamp(position_);
    }

    /// The frame stays in place until the next publish().
    Next read(ConstBytes& head, ConstBytes& payload) noexcept {
        Word word = load(position_, std::memory_order_acquire);
        if (word.stamp == stamp(position_) && word.head_size == 0) {
            position_ += left_in_lap();
            word = load(position_, std::memory_order_acquire);
        }
        if (word.stamp != stamp(position_)) return Next::nothing;
        const std::size_t size = record_size(word.head_size, word.payload_size);
        if (word.head_size > max_head_size || size > left_in_lap()) return Next::malformed;
        head = {at(position_) + sizeof word, word.head_size};
        payload = {head.data() + head.size(), word.payload_size};
        position_ += size;
        return Next::frame;
    }

    /// Gives the writer back what has been read, if that is worth a cache-line transfer.
    bool publish() noexcept {
        if (position_ - consumed_seen_ < size_ / 8) return false;
        consumed_seen_ = position_;
        consumed_.store(position_, std::memory_order_release);
        return true;
    }

    std::size_t size() const noexcept { return size_; }
};

}  // namespace belay::detail::shm
