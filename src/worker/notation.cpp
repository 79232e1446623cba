#include "worker/notation.hpp"

#include "base/text.hpp"
#include "transport/ports.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <ranges>
#include <span>

namespace belay::detail::notation {

namespace {

struct Unit {
    std::string_view name;
    std::uint64_t factor;
};

// clang-format off
constexpr std::array<Unit, 14> size_units{{
    {"", 1},        {"B", 1},
    {"k", 1 << 10}, {"Ki", 1 << 10}, {"KiB", 1 << 10}, {"kB", 1'000},
    {"M", 1 << 20}, {"Mi", 1 << 20}, {"MiB", 1 << 20}, {"MB", 1'000'000},
    {"G", 1 << 30}, {"Gi", 1 << 30}, {"GiB", 1 << 30}, {"GB", 1'000'000'000}}};
constexpr std::array<Unit, 8> time_units{{
    {"ns", 1}, {"us", 1'000}, {"µs", 1'000}, {"ms", 1'000'000}, {"s", 1'000'000'000},
    {"m", 60'000'000'000}, {"min", 60'000'000'000}, {"h", 3'600'000'000'000}}};
// clang-format on

std::optional<std::uint64_t> read_digits(std::string_view text, int base) {
    std::uint64_t value = 0;
    const char* const end = std::to_address(text.end());
    const auto [rest, error] = std::from_chars(std::to_address(text.begin()), end, value, base);
    return error == std::errc{} && rest == end ? std::optional(value) : std::nullopt;
}

// Reads a number, perhaps a space, and a unit. The result must be whole, and one that a double holds exactly.
std::optional<std::uint64_t> read_quantity(std::string_view text, std::span<const Unit> units) {
    double number = 0;
    const char* const end = std::to_address(text.end());
    const auto [rest, error] =
        std::from_chars(std::to_address(text.begin()), end, number, std::chars_format::fixed);
    if (error != std::errc{} || std::signbit(number)) return std::nullopt;
    std::string_view name(rest, end);
    if (name.starts_with(' ')) name.remove_prefix(1);
    for (const Unit& unit : units) {
        const double value = number * static_cast<double>(unit.factor), whole = std::round(value);
        if (same_word(name, unit.name) && whole <= 0x1p53 && std::abs(value - whole) <= whole * 0x1p-50)
            return static_cast<std::uint64_t>(whole);
    }
    return std::nullopt;
}

}  // namespace

std::string_view trimmed(std::string_view text) noexcept {
    constexpr std::string_view blanks = " \t\r\n";
    text = text.substr(0, text.find_last_not_of(blanks) + 1);
    return text.substr(std::min(text.size(), text.find_first_not_of(blanks)));
}

bool same_word(std::string_view left, std::string_view right) noexcept {
    // The locale must have no say, and a flag's dash is a field's underscore.
    const auto plain = [](char letter) {
        if (letter >= 'A' && letter <= 'Z') return static_cast<char>(letter - 'A' + 'a');
        return letter == '-' ? '_' : letter;
    };
    return std::ranges::equal(left, right, {}, plain, plain);
}

std::optional<std::uint64_t> Number::read(std::string_view text) const {
    if (same_word(text.substr(0, 2), "0x")) return read_digits(text.substr(2), 16);
    return style == size || style == power_of_two ? read_quantity(text, size_units) : read_digits(text, 10);
}

std::string Number::fault(std::uint64_t value) const {
    if (style == partition_key && (value == 0 || value == 0x8000))
        return fmt::format("{:#x}, which names no partition", value);
    if (value < least) return fmt::format("{}, below {}", value, least);
    if (value > most) return fmt::format("{}, above {}", value, most);
    if (style == power_of_two && !std::has_single_bit(value))
        return fmt::format("{}, not a power of two", value);
    return {};
}

std::string Number::show(std::uint64_t value) const {
    if (style == hexadecimal || style == partition_key) return fmt::format("{:#x}", value);
    for (const Unit& unit : {Unit{"GiB", 1 << 30}, Unit{"MiB", 1 << 20}, Unit{"KiB", 1 << 10}}) {
        if (style == size && value != 0 && value % unit.factor == 0)
            return fmt::format("{}{}", value / unit.factor, unit.name);
    }
    return std::to_string(value);
}

std::string Number::takes() const {
    const std::string range = fmt::format("from {} to {}", show(least), show(most));
    if (style == size) return "a size " + range;
    if (style == power_of_two) return "a power of two " + range;
    return "a number " + range + (style == partition_key ? " other than 0x8000" : "");
}

std::optional<Duration> Time::read(std::string_view text) {
    const std::optional<std::uint64_t> count = read_quantity(text, time_units);
    return count ? std::optional(Duration(*count)) : std::nullopt;
}

std::string Time::fault(Duration value) const {
    if (value < least) return fmt::format("{} ns, below {} ns", value.count(), least.count());
    if (value > most) return fmt::format("{} ns, above {} ns", value.count(), most.count());
    return {};
}

std::string Time::show(Duration value) {
    for (const Unit& unit : {Unit{"s", 1'000'000'000}, Unit{"ms", 1'000'000}, Unit{"us", 1'000}}) {
        const auto factor = static_cast<Duration::rep>(unit.factor);
        if (value.count() >= factor)
            return fmt::format("{}{}", static_cast<double>(value.count()) / static_cast<double>(factor),
                               unit.name);
    }
    return fmt::format("{}ns", value.count());
}

std::string Time::takes() const {
    return fmt::format("a time with its unit, from {} to {}", show(least), show(most));
}

std::optional<bool> Switch::read(std::string_view text) {
    const auto is_text = [text](std::string_view word) { return same_word(text, word); };
    if (std::ranges::any_of(std::array{"yes", "y", "true", "on", "1"}, is_text)) return true;
    if (std::ranges::any_of(std::array{"no", "n", "false", "off", "0"}, is_text)) return false;
    return std::nullopt;
}

std::optional<std::string> DeviceName::read(std::string_view text) {
    if (same_word(text, "auto")) return "";
    // Other software takes a list, or a port after a colon. Here either would name no device, and so mean
    // TCP.
    const auto is_stray = [](char letter) {
        return letter <= ' ' || letter > '~' ||
               std::string_view(",:=^\"'").find(letter) != std::string_view::npos;
    };
    if (text.empty() || std::ranges::any_of(text, is_stray)) return std::nullopt;
    return std::string(text);
}

std::optional<std::vector<std::string>> DeviceList::read(std::string_view text) {
    std::vector<std::string> names;
    if (same_word(text, "auto")) return names;
    for (const auto part : std::views::split(text, ',')) {
        const std::string_view name = trimmed({part.begin(), part.end()});
        names.emplace_back(same_word(name, "all") ? "all" : name);
    }
    return names.empty() ? std::nullopt : std::optional(names);
}

std::string DeviceList::fault(const std::vector<std::string>& names) {
    if (names.size() > max_rails) return fmt::format("a list of {}, above {}", names.size(), max_rails);
    for (const std::string_view name : names) {
        const std::size_t colon = name.find(':');
        const std::uint64_t port =
            colon == std::string_view::npos ? 1 : read_digits(name.substr(colon + 1), 10).value_or(0);
        if (DeviceName::read(name.substr(0, colon)).value_or("").empty() || port == 0 || port > UINT8_MAX)
            return fmt::format("a list with \"{}\", which is no DEVICE or DEVICE:PORT", printable(name));
        if (std::ranges::count(names, name) > 1) return fmt::format("a list that has {} twice", name);
        if (name == "all" && names.size() > 1) return "a list with \"all\", which must stand alone";
    }
    return {};
}

std::string DeviceList::show(const std::vector<std::string>& names) {
    return names.empty() ? "auto" : fmt::to_string(fmt::join(names, ","));
}

}  // namespace belay::detail::notation
