#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <utility>

namespace belay::detail::sim {

/// Chance from a seed. The standard's distributions differ between libraries, so it uses none.
class Random {
public:
    explicit Random(std::uint64_t seed) : generator_(seed) {}

    std::uint64_t below(std::uint64_t bound) { return generator_() % bound; }
    std::uint64_t one_to(std::uint64_t most) { return 1 + below(most); }
    bool one_in(std::uint64_t count) { return below(count) == 0; }
    bool chance(double probability) {
        constexpr std::uint64_t scale = std::uint64_t{1} << 32;
        return probability > 0 && static_cast<double>(below(scale)) < probability * scale;
    }

    template <class T>
    void shuffle(std::span<T> items) {
        for (std::size_t left = items.size(); left > 1; --left)
            std::swap(items[left - 1], items[below(left)]);
    }

private:
    std::mt19937_64 generator_;
};

}  // namespace belay::detail::sim
