#include "layers/kv/ticket.hpp"

#include <belay/kv/engine.hpp>

#include "base/failure.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "handshake/address.hpp"

#include <sodium.h>

namespace belay {

namespace detail::kv {

namespace {

constexpr std::size_t max_address_size = 300;

void check_engine_address(std::string_view address) {
    if (address.size() > max_address_size)
        raise(Errc::invalid_argument, "an engine's address has at most {} characters", max_address_size);
    if (Address::parse(address).port == 0)
        raise(Errc::invalid_argument, "nobody can connect to port 0, as in \"{}\"", printable(address));
}

}  // namespace

GrantId parse_id(std::string_view text) {
    GrantId id{};
    if (text.size() != 2 * id.size() || text.find_first_not_of("0123456789abcdef") != std::string_view::npos)
        raise(Errc::invalid_argument, "a grant's id is the 32 hexadecimal digits that new_id() returns");
    sodium_hex2bin(id.data(), id.size(), std::to_address(text.begin()), text.size(), nullptr, nullptr,
                   nullptr);
    return id;
}

Ticket parse_ticket(std::string_view text) try {
    const std::size_t at = text.find('@');
    if (at == std::string_view::npos) raise(Errc::invalid_argument, "it should be \"ID@HOST:PORT\"");
    check_engine_address(text.substr(at + 1));
    return {parse_id(text.substr(0, at)), std::string(text.substr(at + 1))};
} catch (const Exception& exception) {
    raise(Errc::invalid_argument, "the ticket is malformed: {}", cause_of(exception.error()));
}

std::string advertised(std::string_view listening, std::string_view advertise) {
    if (advertise.empty()) return std::string(listening);
    constexpr std::string_view separator = "://";
    const auto scheme_of = [&](std::string_view address) {
        const std::size_t end = address.find(separator);
        return address.substr(0, end == std::string_view::npos ? 0 : end + separator.size());
    };
    const std::string_view scheme = scheme_of(scheme_of(advertise).empty() ? listening : advertise);
    std::string rest(advertise.substr(scheme_of(advertise).size()));
    if (!rest.starts_with('[') && rest.find(':') != rest.rfind(':')) rest = fmt::format("[{}]", rest);
    if (rest.ends_with(']') || rest.find(':') == std::string::npos)
        rest += listening.substr(listening.rfind(':'));
    std::string address = std::string(scheme) + rest;
    check_engine_address(address);
    return address;
}

}  // namespace detail::kv

std::string kv::new_id() {
    const auto id = detail::random_value<detail::kv::GrantId>();
    std::array<char, (2 * sizeof id) + 1> text{};
    return sodium_bin2hex(text.data(), text.size(), id.data(), id.size());
}

std::string kv::ticket(std::string_view address, std::string_view id) {
    detail::kv::parse_id(id);
    detail::kv::check_engine_address(address);
    return fmt::format("{}@{}", id, address);
}

}  // namespace belay
