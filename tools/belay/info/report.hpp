#pragma once

#include <belay/diagnostics.hpp>

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace belay::cli {

/// Several lines, without a final newline.
std::string as_text(const Diagnosis& diagnosis);
void print_as_json(const Diagnosis& diagnosis);

/// As rdma-core's tools write one: "0002:c903:0001:a2b4".
inline std::string format_guid(std::uint64_t guid) {
    const auto group = [guid](int index) { return static_cast<std::uint16_t>(guid >> (16 * index)); };
    return fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", group(3), group(2), group(1), group(0));
}

}  // namespace belay::cli
