#include "check/contents.hpp"

#include "check/side.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <string>

namespace belay::cli::check {
namespace {

constexpr char canary_byte = '\xca';

std::string pattern_of(std::size_t size, std::uint64_t seed) {
    constexpr std::uint64_t odd_multiplier = 0x9e3779b97f4a7c15, low_seven_bits = 0x7f7f7f7f7f7f7f7f;
    std::string pattern(size + sizeof(std::uint64_t), '\0');
    char* const start = pattern.data();
    for (std::size_t offset = 0; offset < size; offset += sizeof(std::uint64_t)) {
        std::uint64_t word = ((seed << 32) + offset + 1) * odd_multiplier;
        word = (word ^ (word >> 32)) & low_seven_bits;
        std::memcpy(start + offset, &word, sizeof word);
    }
    pattern.resize(size);
    return pattern;
}

[[noreturn]] void throw_wrong_byte(std::string_view cause, std::size_t offset, std::size_t size) {
    throw Violation(fmt::format("{}, at byte {} of {}", cause, offset, size));
}

}  // namespace

void write_pattern(const Buffer& memory, std::uint64_t seed) {
    pattern_of(memory.size(), seed)
        .copy(reinterpret_cast<char*>(memory.mutable_bytes().data()), memory.size());
}

Buffer patterned(Worker& worker, std::size_t size, std::uint64_t seed) {
    return worker.copy(pattern_of(size, seed));
}

void write_canary(const Buffer& memory) {
    std::memset(memory.mutable_bytes().data(), canary_byte, memory.size());
}

Buffer canary(Worker& worker, std::size_t size) {
    Buffer memory = worker.allocate_for_overwrite(size);
    write_canary(memory);
    return memory;
}

void require_same(std::span<const std::byte> found, std::span<const std::byte> expected,
                  std::string_view otherwise) {
    if (found.size() != expected.size())
        throw Violation(
            fmt::format("{}: it has {} bytes, and not {}", otherwise, found.size(), expected.size()));
    if (found.empty() || std::memcmp(found.data(), expected.data(), found.size()) == 0) return;
    throw_wrong_byte(otherwise, std::ranges::mismatch(found, expected).in1 - found.begin(), found.size());
}

void require_pattern(std::span<const std::byte> found, std::size_t size, std::uint64_t seed,
                     std::string_view otherwise) {
    const std::string expected = pattern_of(size, seed);
    require_same(found, std::as_bytes(std::span(expected)), otherwise);
}

void require_canary(const Buffer& memory, std::string_view otherwise) {
    const std::string expected(memory.size(), canary_byte);
    require_same(memory.bytes(), std::as_bytes(std::span(expected)), otherwise);
}

void require_no_canary(const Buffer& memory, std::string_view otherwise) {
    const std::size_t offset = memory.text().find(canary_byte);
    if (offset != std::string_view::npos) throw_wrong_byte(otherwise, offset, memory.size());
}

}  // namespace belay::cli::check
