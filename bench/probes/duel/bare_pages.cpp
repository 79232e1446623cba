#include "bare_pages.hpp"

#include "../probe.hpp"

#include <linux/mman.h>
#include <sys/mman.h>

#include <cstring>
#include <memory>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace belay::bench {

namespace {

constexpr std::size_t line_size = 64, bytes_per_entry = std::size_t{1} << 20;
constexpr std::ptrdiff_t translated_ahead = 4;

#ifdef __x86_64__
[[gnu::target("avx512f")]] void copy_with_avx512(std::byte* to, const std::byte* from, std::size_t size,
                                                 const std::byte* next) {
    for (std::size_t at = 0; at < size; at += line_size) {
        __builtin_prefetch(next + at, 0, 0);
        _mm512_stream_si512(reinterpret_cast<__m512i*>(to + at), _mm512_loadu_si512(from + at));
    }
}

void copy_page(std::byte* to, const std::byte* from, std::size_t size, const std::byte* next) {
    if (__builtin_cpu_supports("avx512f")) return copy_with_avx512(to, from, size, next);
    for (std::size_t at = 0; at < size; at += sizeof(__m128i)) {
        if (at % line_size == 0) __builtin_prefetch(next + at, 0, 0);
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
    }
}

void finish_copies() { _mm_sfence(); }
#else
void copy_page(std::byte* to, const std::byte* from, std::size_t size, const std::byte* /*next*/) {
    std::memcpy(to, from, size);
}

void finish_copies() {}
#endif

}  // namespace

std::byte* shared_memory(std::size_t size) {
    constexpr std::size_t huge_page = std::size_t{2} << 20;
    std::size_t room = size + huge_page;
    void* memory = mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    checked(memory == MAP_FAILED ? -1 : 0, "mmap");
    memory = mmap(std::align(huge_page, size, memory, room), size, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    checked(memory == MAP_FAILED ? -1 : 0, "mmap");
    std::memset(memory, 1, size);
    madvise(memory, size, MADV_COLLAPSE);
    return static_cast<std::byte*>(memory);
}

BarePages::BarePages(std::size_t area) : source_(shared_memory(area)), target_(shared_memory(area)) {}

void BarePages::write(std::span<const Segment> segments) {
    for (auto next = segments.begin(); next != segments.end();) {
        if (std::uint64_t open = 0; !gate_.compare_exchange_strong(open, 1))
            throw std::logic_error("the gate is closed");
        for (std::size_t copied = 0; copied < bytes_per_entry && next != segments.end();) {
            if (segments.end() - next > translated_ahead)
                __builtin_prefetch(source_ + next[translated_ahead].local_offset, 0, 0);
            const Segment& page = *next++;
            copy_page(target_ + page.remote_offset, source_ + page.local_offset, page.size,
                      source_ + (next != segments.end() ? next->local_offset : page.local_offset));
            copied += page.size;
        }
        finish_copies();
        gate_.store(0, std::memory_order_release);
    }
}

}  // namespace belay::bench
