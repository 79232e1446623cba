#include <belay/fabric/advertisement.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"

#include <fmt/format.h>
#include <sodium/utils.h>

#include <algorithm>
#include <charconv>

namespace belay::fabric {

namespace {

using belay::detail::failure;

constexpr std::string_view hex_digits = "0123456789abcdef";
constexpr std::string_view white_space = " \t\r\n";

// The text is a client's, so it is neither trusted on a terminal nor repeated at length.
std::string quote_field(std::string_view text) {
    constexpr std::size_t longest = 32;
    const std::string shown = belay::detail::printable(text.substr(0, longest));
    return fmt::format("\"{}{}\"", shown, text.size() > longest ? "..." : "");
}

Result<std::uint64_t> parse_decimal_field(std::string_view name, std::string_view text) {
    if (text.empty()) return failure(Errc::invalid_argument, "the {} is empty", name);
    std::uint64_t value = 0;
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (end != text.data() + text.size()) {
        return failure(Errc::invalid_argument, "the {} {} is not an unsigned decimal number", name,
                       quote_field(text));
    }
    if (problem != std::errc{})
        return failure(Errc::invalid_argument, "the {} {} does not fit in 64 bits", name, quote_field(text));
    return value;
}

Error overlong_address(std::size_t size) {
    return failure(Errc::invalid_argument, "the address has {} bytes, and the most is {}", size,
                   Address::max_size);
}

}  // namespace

Address::Address(std::span<const std::byte> bytes) : size_(bytes.size()) {
    if (size_ > max_size) overlong_address(size_).raise();
    std::ranges::copy(bytes, bytes_.begin());
}

Result<Address> Address::parse(std::string_view text) {
    if (text.empty()) return Error(Errc::invalid_argument, "the address is empty");
    if (const std::size_t stray = text.find_first_not_of(hex_digits); stray != std::string_view::npos) {
        return failure(Errc::invalid_argument, "the address has {} at offset {}, which is not lower-case hex",
                       quote_field(text.substr(stray, 1)), stray);
    }
    if (text.size() % 2 != 0) {
        return failure(Errc::invalid_argument, "the address has an odd number of hex digits ({})",
                       text.size());
    }
    if (text.size() / 2 > max_size) return overlong_address(text.size() / 2);

    Address address;
    sodium_hex2bin(reinterpret_cast<unsigned char*>(address.bytes_.data()), max_size, text.data(),
                   text.size(), nullptr, &address.size_, nullptr);
    return address;
}

std::string Address::to_string() const { return fmt::format("{:02x}", fmt::join(bytes(), "")); }

Result<Advertisement> Advertisement::parse(std::string_view text) {
    std::array<std::string_view, 3> fields;
    std::size_t count = 0;
    for (std::size_t begin = text.find_first_not_of(white_space); begin != std::string_view::npos; ++count) {
        const std::size_t end = text.find_first_of(white_space, begin);
        if (count < fields.size()) fields[count] = text.substr(begin, end - begin);
        begin = text.find_first_not_of(white_space, end);
    }
    if (count != fields.size()) {
        return failure(Errc::invalid_argument,
                       "an advertisement has 3 fields (address, key, remote address), and this has {}",
                       count);
    }
    return parse(fields[0], fields[1], fields[2]);
}

Result<Advertisement> Advertisement::parse(std::string_view address, std::string_view key,
                                           std::string_view remote_address) {
    const Result<Address> parsed_address = Address::parse(address);
    if (!parsed_address) return parsed_address.error();
    const Result<std::uint64_t> parsed_key = parse_decimal_field("key", key);
    if (!parsed_key) return parsed_key.error();
    const Result<std::uint64_t> parsed_remote = parse_decimal_field("remote address", remote_address);
    if (!parsed_remote) return parsed_remote.error();
    return Advertisement{*parsed_address, *parsed_key, *parsed_remote};
}

std::string Advertisement::to_string() const {
    return fmt::format("{} {} {}", address.to_string(), key, remote_address);
}

}  // namespace belay::fabric
