// Quantities as people type and read them.
#pragma once

#include <belay/duration.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace belay::cli {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// "512", "4k", "4 KiB", "1.5M". As for dd, k, M and G count in 1024s, and kB, MB and GB in 1000s.
std::size_t parse_size(std::string_view text);
/// "250ms", "2s", "5m", "1h", or a number of seconds.
Duration parse_duration(std::string_view text);

std::string format_size(std::uint64_t bytes);           ///< "31.8 MiB"
std::string format_time(Seconds time);                  ///< "156 ns"
std::string format_bandwidth(double bytes_per_second);  ///< "16.4 GB/s"
std::string format_rate(double per_second);             ///< "21.7 M/s"

}  // namespace belay::cli
