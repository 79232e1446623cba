#include "transport/shm/streaming_copy.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace belay::detail::shm {

#ifdef __x86_64__

namespace {

constexpr std::size_t fetched_ahead = 4 * kibibyte;

[[gnu::target("avx2")]] void stream_lines(std::byte* target, const std::byte* source, std::size_t size,
                                          const std::byte* ahead) noexcept {
    for (std::size_t at = 0; at < size; at += cache_line) {
        __builtin_prefetch(ahead + at, 0, 0);
        const auto* const from = reinterpret_cast<const __m256i*>(source + at);
        auto* const to = reinterpret_cast<__m256i*>(target + at);
        _mm256_stream_si256(to, _mm256_loadu_si256(from));
        _mm256_stream_si256(to + 1, _mm256_loadu_si256(from + 1));
    }
}

}  // namespace

bool StreamingCopy::pays_for(std::size_t size) noexcept {
    // A server's cache is shared by many cores, so no more than this counts as ours.
    constexpr long least = 4 * mebibyte, most = 16 * mebibyte;
    static const auto threshold =
        static_cast<std::size_t>(std::clamp(sysconf(_SC_LEVEL3_CACHE_SIZE) / 2, least, most));
    return size > threshold && __builtin_cpu_supports("avx2");
}

StreamingCopy::~StreamingCopy() { _mm_sfence(); }

void StreamingCopy::copy(std::byte* target, ConstBytes source, const std::byte* next_source) const noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(target);
    const std::size_t start = std::min(round_up(address, cache_line) - address, source.size());
    const std::size_t end = source.size() - ((source.size() - start) % cache_line);
    const std::size_t last = end - std::min(end - start, fetched_ahead);
    std::memcpy(target, source.data(), start);
    if (last > start)
        stream_lines(target + start, &source[start], last - start, &source[start] + fetched_ahead);
    stream_lines(target + last, source.data() + last, end - last, next_source);
    std::memcpy(target + end, source.data() + end, source.size() - end);
}

#else

bool StreamingCopy::pays_for(std::size_t /*size*/) noexcept { return false; }

StreamingCopy::~StreamingCopy() = default;

void StreamingCopy::copy(std::byte* target, ConstBytes source,
                         const std::byte* /*next_source*/) const noexcept {
    copy_into(target, source);
}

#endif

}  // namespace belay::detail::shm
