#include "options.hpp"

#include <belay/verbs/named_options.hpp>

#include <fmt/format.h>

namespace belay::python {

template <>
inline constexpr auto names_of<Polling> = std::to_array<std::string_view>({"adaptive", "busy", "blocking"});
template <>
inline constexpr auto names_of<HugePages> =
    std::to_array<std::string_view>({"transparent", "reserved_if_free", "reserved"});

Keywords::Keywords(const nb::dict& given) {
    for (const nb::handle item : given.items()) given_.emplace(text(item[0], "an option's name"), item[1]);
}

void Keywords::finish() const {
    for (const auto& [name, value] : given_) {
        if (known_.contains(name)) continue;
        const std::size_t dot = name.find('.');
        std::vector<std::string_view> siblings;
        for (const std::string& other : known_) {
            if (other.find('.') == dot && other.starts_with(name.substr(0, dot + 1)))
                siblings.push_back(other);
        }
        throw nb::type_error(
            fmt::format("there is no option '{}', but there are {}", name, fmt::join(siblings, ", "))
                .c_str());
    }
}

void Keywords::convert(nb::handle value, const std::string& name, std::size_t& field) {
    field = natural(value, name);
}

void Keywords::convert(nb::handle value, const std::string& name, bool& field) {
    if (!nb::try_cast(value, field)) raise_wrong_type(name, "True or False", value);
}

void Keywords::convert(nb::handle value, const std::string& name, double& field) {
    field = real(value, name);
}

void Keywords::convert(nb::handle value, const std::string& name, Duration& field) {
    field = duration(value, name);
}

void Keywords::convert(nb::handle value, const std::string& name, std::string& field) {
    field = value.is_none() ? "" : text(value, name);
}

void Keywords::convert(nb::handle value, const std::string& name, std::map<std::string, std::string>& field) {
    if (!nb::isinstance<nb::mapping>(value)) raise_wrong_type(name, "a dict", value);
    for (const nb::handle item : nb::borrow<nb::mapping>(value).items())
        field[text(item[0], "each key of " + name)] = text(item[1], "each value of " + name);
}

Options worker_options(Keywords& keywords) {
    Options options;
#define BELAY_READ(field) keywords.read(#field, options.field)
    BELAY_READ(polling);
    BELAY_READ(secret);
    BELAY_READ(path);
    BELAY_READ(max_message_size);
    BELAY_READ(peer_memory_limit);
    BELAY_READ(total_peer_memory_limit);
    BELAY_READ(peer_timeout);
    BELAY_READ(revoke_grace);
    BELAY_READ(linger);
    BELAY_READ(message_window);
    BELAY_READ(max_queued_operations);
    BELAY_READ(max_queued_bytes);
    BELAY_READ(max_connections);
    BELAY_READ(max_handshakes);
    BELAY_READ(handshake_timeout);
    BELAY_READ(spin_time);
    BELAY_READ(pool_idle_time);
    BELAY_READ(stall_timeout);
    BELAY_READ(max_requested_access);
    BELAY_READ(huge_pages);
    BELAY_READ(shm.ring_size);
    BELAY_READ(shm.cross_memory);
    BELAY_READ(tcp.piece_size);
    BELAY_READ(ucx.devices);
    BELAY_READ(ucx.settings);
    BELAY_READ(ofi.provider);
    BELAY_READ(ofi.domain);
    BELAY_READ(ofi.settings);
#undef BELAY_READ
    for (const verbs::NamedOption& option : verbs::named_options()) {
        std::string value = option.value;
        keywords.read("verbs." + option.name, value);
        if (value != option.value) verbs::set_option(options.verbs, option.name, value);
    }
    return options;
}

}  // namespace belay::python
