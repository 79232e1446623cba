// The parsers that find frames in a peer's bytes. The first byte of an input chooses one.
#include "frames/parsers.hpp"

#include <random>

namespace belay::fuzz {

namespace {

enum Parser : std::uint8_t { tcp, slot, ring, parser_count };

}  // namespace

View filler(std::size_t size, std::size_t start) {
    constexpr std::size_t largest = std::size_t{128} << 10;
    static const Blob noise = [] {
        Blob bytes(2 * largest);
        std::ranges::generate(bytes, [random = std::minstd_rand()]() mutable { return std::byte(random()); });
        return bytes;
    }();
    return View(noise).subspan(start % largest, size);
}

std::vector<Blob> make_seeds() {
    const Blob stream = blob_of(
        StreamPart{.head_size = 24, .payload_size = 8}, StreamPart{},
        StreamPart{.head_size = 2112, .payload_size = 40000}, StreamPart{.head_size = 4, .payload_size = 300},
        StreamPart{.kind = StreamPart::raw, .head_size = 8}, 4U, 0xffffffffU, StreamPart{.head_size = 16});
    std::vector<Blob> seeds{blob_of(slot), blob_of(tcp, 1U), blob_of(tcp, 77777U)};
    for (Blob& seed : seeds) append(seed, stream);

    const RingStep writes{RingStep::write, 7, 100, 7000};
    const RingStep reads{RingStep::read, 7};
    seeds.push_back(blob_of(ring, writes, reads, writes, reads));
    seeds.push_back(blob_of(ring, writes, reads, RingStep{RingStep::forge},
                            RingStep{RingStep::forge_first, 0, 8, 9}, reads));
    return seeds;
}

void run(Input input) {
    switch (input.take() % parser_count) {
        case tcp: return fuzz_tcp_reader(input);
        case slot: return fuzz_slot_parser(input);
        default: return fuzz_ring(input);
    }
}

}  // namespace belay::fuzz
