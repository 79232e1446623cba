// How enumerators are spelt on the command line and in reports.
#pragma once

#include "perf/measurement.hpp"
#include "support/failure.hpp"

#include <belay/options.hpp>

#include <array>
#include <string>
#include <string_view>
#include <utility>

namespace belay::cli {

template <class Enum, std::size_t Count>
using Names = std::array<std::pair<Enum, std::string_view>, Count>;

enum class Scheme { shm, tcp, verbs, ucx, ofi };

constexpr Names<Scheme, 5> names(Scheme /*type*/) {
    return {{{Scheme::shm, "shm"},
             {Scheme::tcp, "tcp"},
             {Scheme::verbs, "verbs"},
             {Scheme::ucx, "ucx"},
             {Scheme::ofi, "ofi"}}};
}

constexpr Names<Verb, 5> names(Verb /*type*/) {
    return {{{Verb::send, "send"},
             {Verb::write, "write"},
             {Verb::read, "read"},
             {Verb::fetch_add, "fetch-add"},
             {Verb::compare_exchange, "compare-exchange"}}};
}

constexpr Names<Path, 3> names(Path /*type*/) {
    return {{{Path::automatic, "automatic"}, {Path::checked, "checked"}, {Path::native, "native"}}};
}

constexpr Names<Memory, 2> names(Memory /*type*/) {
    return {{{Memory::host, "host"}, {Memory::cuda, "cuda"}}};
}

constexpr Names<Polling, 3> names(Polling /*type*/) {
    return {{{Polling::adaptive, "adaptive"}, {Polling::busy, "busy"}, {Polling::blocking, "blocking"}}};
}

template <class Enum>
std::string_view name_of(Enum wanted) {
    for (const auto& [value, name] : names(wanted)) {
        if (value == wanted) return name;
    }
    return "unknown";
}

template <class Enum>
Enum parse_name(const std::string& wanted) {
    std::string choices;
    for (const auto& [value, name] : names(Enum{})) {
        if (name == wanted) return value;
        choices.append(choices.empty() ? "" : ", ").append(name);
    }
    throw Failure(ExitCode::usage, "'" + wanted + "' is not one of " + choices);
}

}  // namespace belay::cli
