// Each feeds one parser what its input describes, and checks what comes out.
#pragma once

#include "fuzzer.hpp"

namespace belay::fuzz {

/// Of bytes that do not repeat soon, so that one out of place shows. At most 128 KiB.
View filler(std::size_t size, std::size_t start);

/// A stream is a list of these. `raw` is followed by `head_size` bytes, which go in as they are.
struct StreamPart {
    enum Kind : std::uint16_t { frame, raw };

    std::uint16_t kind = frame;
    std::uint16_t head_size = 0;
    std::uint32_t payload_size = 0;
};

/// The input is 32 bits that decide the splits and destinations, and a stream.
void fuzz_tcp_reader(Input input);
/// The input is a stream.
void fuzz_slot_parser(Input input);

struct RingStep {
    /// `forge` overwrites the word where the reader looks next, and `forge_first` the first of the next lap.
    enum Kind : std::uint8_t { write, read, forge, forge_first, scribble, move_reader, count };

    std::uint8_t kind = write;
    std::uint8_t repeats = 0;
    std::uint16_t head_size = 0;
    std::uint32_t payload_size = 0;
};

/// The input is a list of RingStep.
void fuzz_ring(Input input);

}  // namespace belay::fuzz
