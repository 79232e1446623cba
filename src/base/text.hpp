#pragma once

#include "base/bytes.hpp"

#include <string>

namespace belay::detail {

/// Makes text from a peer safe to show on a terminal.
inline std::string printable(ConstBytes bytes) {
    std::string text;
    for (const std::byte byte : bytes)
        text += byte >= std::byte{' '} && byte <= std::byte{'~'} ? static_cast<char>(byte) : '?';
    return text;
}

inline std::string printable(std::string_view text) { return printable(std::as_bytes(std::span(text))); }

}  // namespace belay::detail
