// How people write the values of options. Each notation reads text, shows a value so that it reads back the
// same, and says what it takes. Its fault() is empty for a good value, and otherwise like "8, above 7".
#pragma once

#include <belay/duration.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace belay::detail::notation {

std::string_view trimmed(std::string_view text) noexcept;
bool same_word(std::string_view left, std::string_view right) noexcept;

/// A whole number, which may be written in hexadecimal whatever its style.
struct Number {
    enum Style {
        decimal,
        hexadecimal,
        size,           ///< It may have a unit, and a fraction that comes to whole bytes.
        power_of_two,   ///< It is a size too.
        partition_key,  ///< It is hexadecimal, and needs a bit besides that of membership.
    };
    std::uint64_t least = 0, most = 0;
    Style style = decimal;

    std::optional<std::uint64_t> read(std::string_view text) const;
    std::string fault(std::uint64_t value) const;
    std::string show(std::uint64_t value) const;
    std::string takes() const;
};

/// It needs a unit, since other software takes a bare number for the exponent of a device's timer.
struct Time {
    Duration least, most;

    static std::optional<Duration> read(std::string_view text);
    std::string fault(Duration value) const;
    static std::string show(Duration value);
    std::string takes() const;
};

struct Switch {
    static std::optional<bool> read(std::string_view text);
    static std::string fault(bool /*value*/) { return {}; }
    static std::string show(bool value) { return value ? "yes" : "no"; }
    static std::string takes() { return "yes, no, true, false, on, off, 1 or 0"; }
};

/// An empty name is "auto".
struct DeviceName {
    static std::optional<std::string> read(std::string_view text);
    static std::string fault(const std::string& /*value*/) { return {}; }
    static std::string show(const std::string& value) { return value.empty() ? "auto" : value; }
    static std::string takes() { return "the name of one device, such as mlx5_0, or auto"; }
};

/// Names with commas between them, each with a port after a colon if need be. An empty list is "auto".
struct DeviceList {
    static std::optional<std::vector<std::string>> read(std::string_view text);
    static std::string fault(const std::vector<std::string>& names);
    static std::string show(const std::vector<std::string>& names);
    static std::string takes() {
        return "up to 32 different devices, such as mlx5_0,mlx5_1:2, or all, or auto";
    }
};

}  // namespace belay::detail::notation
