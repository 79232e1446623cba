#pragma once

#include "interop/fabric/common.hpp"

#include <cstdint>

namespace belay::fabric::detail {

/// CRC-32C as iSCSI defines it, by the fastest instructions that this processor has.
std::uint32_t crc32c(ConstBytes bytes) noexcept;

}  // namespace belay::fabric::detail
