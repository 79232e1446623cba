// Edits a script by whole commands. libFuzzer's own insertions would shift, and so scramble, all that follow.
#include "connection/script.hpp"
#include "fuzzer.hpp"

#include <random>

// NOLINTBEGIN(readability-identifier-naming)

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
    using namespace belay::fuzz;
    static_assert(sizeof(Setup) == sizeof(Command));
    constexpr std::size_t step = sizeof(Command);
    std::minstd_rand random(seed);
    const std::size_t count = std::min(size / step, most_commands);
    if (count < 2 || (count + 1) * step > max_size) return LLVMFuzzerMutate(data, size, max_size);
    size = count * step;
    std::uint8_t* const place = data + ((1 + (random() % (count - 1))) * step);
    const auto after = static_cast<std::size_t>(data + size - place);

    // Small arguments name what is newest, and the usual case.
    const auto argument = [&random] {
        return static_cast<std::uint8_t>(random() % (1U << (random() % 3 * 4)));
    };
    const auto any_byte = [&random] { return static_cast<std::uint8_t>(random()); };
    const auto insert = [&](const Command& command) {
        std::memmove(place + step, place, after);
        std::memcpy(place, &command, step);
        return size + step;
    };
    switch (random() % 8) {
        case 0: std::memmove(place, place + step, after - step); return size - step;
        case 1: std::memmove(place + step, place, after); return size + step;
        case 2: return LLVMFuzzerMutate(data, size, size);
        case 3:
        case 4: data[random() % size] = argument(); return size;
        case 5:
            return insert(
                {Act::garble, static_cast<std::uint8_t>(random() % 12 * 4), any_byte(), any_byte()});
        default:
            return insert(
                {Act(random() % static_cast<unsigned>(Act::count)), argument(), argument(), argument()});
    }
}

// NOLINTEND(readability-identifier-naming)
