#pragma once

#include <belay/detail/export.hpp>

#include "base/bytes.hpp"

namespace belay::detail {

/// Fills `bytes` from the system's cryptographic generator.
BELAY_API void fill_random(Bytes bytes);

template <class T>
T random_value() {
    T value{};
    fill_random(std::as_writable_bytes(std::span(&value, 1)));
    return value;
}

}  // namespace belay::detail
