#include "interop/fabric/engine/checksum.hpp"

#include <isa-l/crc.h>

namespace belay::fabric::detail {

std::uint32_t crc32c(ConstBytes bytes) noexcept {
    // ISA-L takes an int for the size, and leaves the inversions at both ends to its caller.
    constexpr std::size_t step = belay::detail::mebibyte;
    std::uint32_t crc = ~0U;
    while (!bytes.empty()) {
        const std::size_t size = std::min(bytes.size(), step);
        auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
        crc = crc32_iscsi(data, static_cast<int>(size), crc);
        bytes = bytes.subspan(size);
    }
    return ~crc;
}

}  // namespace belay::fabric::detail
