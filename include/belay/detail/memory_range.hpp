#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace belay::detail {

/// Where memory of any kind is. It is not a pointer, because the processor cannot touch every kind.
enum class VirtualAddress : std::uintptr_t {};

constexpr std::uintptr_t number_of(VirtualAddress address) noexcept {
    return static_cast<std::uintptr_t>(address);
}
constexpr VirtualAddress operator+(VirtualAddress address, std::size_t offset) noexcept {
    return VirtualAddress{number_of(address) + offset};
}
/// For the libraries that take a device's addresses as pointers.
inline void* opaque_pointer(VirtualAddress address) noexcept { return reinterpret_cast<void*>(address); }

struct MemoryRange {
    MemoryRange() noexcept = default;
    MemoryRange(VirtualAddress start, std::size_t size) noexcept : start(start), size(size) {}
    /// Any bytes have an address. Only Region::host_bytes() leads back from an address to bytes.
    template <class Byte>
    MemoryRange(std::span<Byte> bytes) noexcept
        : start{reinterpret_cast<std::uintptr_t>(bytes.data())}, size(bytes.size_bytes()) {}

    VirtualAddress end() const noexcept { return start + size; }
    MemoryRange part(std::size_t offset, std::size_t length) const noexcept {
        return {start + offset, length};
    }
    bool overlaps(MemoryRange other) const noexcept {
        return size != 0 && other.size != 0 && start < other.end() && other.start < end();
    }

    VirtualAddress start{};
    std::size_t size = 0;
};

}  // namespace belay::detail
