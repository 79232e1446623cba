// What trials put in memory, so that a byte that is missing, misplaced or late shows.
#pragma once

#include <belay/belay.hpp>

#include <cstdint>
#include <string_view>

namespace belay::cli::check {

/// A pattern depends on the seed and on the position, and has no byte of a canary.
void write_pattern(const Buffer& memory, std::uint64_t seed);
Buffer patterned(Worker& worker, std::size_t size, std::uint64_t seed);
/// A canary stands for the next user of memory that the library has called free.
void write_canary(const Buffer& memory);
Buffer canary(Worker& worker, std::size_t size);

// Each throws a Violation that starts with `otherwise`, and gives the first wrong byte.

void require_same(std::span<const std::byte> found, std::span<const std::byte> expected,
                  std::string_view otherwise);
void require_pattern(std::span<const std::byte> found, std::size_t size, std::uint64_t seed,
                     std::string_view otherwise);
void require_canary(const Buffer& memory, std::string_view otherwise);
void require_no_canary(const Buffer& memory, std::string_view otherwise);

}  // namespace belay::cli::check
