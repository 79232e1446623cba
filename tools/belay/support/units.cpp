#include "support/units.hpp"

#include "support/failure.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <optional>

namespace belay::cli {
namespace {

struct Unit {
    std::string_view name;
    double factor;
};
using Units = std::initializer_list<Unit>;

constexpr double kibi = 0x1p10, mebi = 0x1p20, gibi = 0x1p30, tebi = 0x1p40;

bool equal_ignoring_case(std::string_view left, std::string_view right) {
    const auto lower = [](unsigned char letter) { return std::tolower(letter); };
    return std::ranges::equal(left, right, {}, lower, lower);
}

/// A number, perhaps a space as in our own output, and one of `units`; in the range that a double counts
/// exactly.
std::optional<double> parse_quantity(std::string_view text, Units units) {
    double number = 0;
    const char* const end = std::to_address(text.end());
    const auto [rest, error] = std::from_chars(std::to_address(text.begin()), end, number);
    if (error != std::errc{}) return std::nullopt;
    std::string_view name(rest, end);
    if (name.starts_with(' ')) name.remove_prefix(1);
    for (const Unit& unit : units) {
        const double value = number * unit.factor;
        if (equal_ignoring_case(name, unit.name) && value >= 0 && value <= 0x1p53) return value;
    }
    return std::nullopt;
}

/// Three significant digits of the largest of `units`, which ascend, that leaves at least one.
std::string format_quantity(double value, Units units) {
    const Unit* unit = units.begin();
    while (unit + 1 != units.end() && value >= unit[1].factor * 0.9995) ++unit;
    const double scaled = value / unit->factor;
    int decimals = 0;
    if (scaled != std::floor(scaled) && scaled < 99.95) decimals = scaled < 9.995 ? 2 : 1;
    return fmt::format("{:.{}f} {}", scaled, decimals, unit->name);
}

}  // namespace

std::size_t parse_size(std::string_view text) {
    // clang-format off
    const auto bytes = parse_quantity(text, {{"", 1},     {"B", 1},
                                             {"k", kibi}, {"Ki", kibi}, {"KiB", kibi}, {"kB", 1e3},
                                             {"M", mebi}, {"Mi", mebi}, {"MiB", mebi}, {"MB", 1e6},
                                             {"G", gibi}, {"Gi", gibi}, {"GiB", gibi}, {"GB", 1e9}});
    // clang-format on
    if (!bytes) throw Failure(ExitCode::usage, fmt::format("'{}' is not a size, like 512, 4k or 1MiB", text));
    return static_cast<std::size_t>(std::llround(*bytes));
}

Duration parse_duration(std::string_view text) {
    const auto nanoseconds = parse_quantity(
        text, {{"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"", 1e9}, {"m", 60e9}, {"min", 60e9}, {"h", 3600e9}});
    if (!nanoseconds || *nanoseconds < 1) {
        throw Failure(ExitCode::usage, fmt::format("'{}' is not a duration, like 250ms or 2s", text));
    }
    return Duration(std::llround(*nanoseconds));
}

std::string format_size(std::uint64_t bytes) {
    return format_quantity(static_cast<double>(bytes),
                           {{"B", 1}, {"KiB", kibi}, {"MiB", mebi}, {"GiB", gibi}, {"TiB", tebi}});
}

std::string format_time(Seconds time) {
    return format_quantity(time.count(), {{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}});
}

std::string format_bandwidth(double bytes_per_second) {
    return format_quantity(bytes_per_second, {{"B/s", 1}, {"kB/s", 1e3}, {"MB/s", 1e6}, {"GB/s", 1e9}});
}

std::string format_rate(double per_second) {
    return format_quantity(per_second, {{"/s", 1}, {"k/s", 1e3}, {"M/s", 1e6}});
}

}  // namespace belay::cli
