// What this machine can do, and why not the rest. `belay info` prints it.
#pragma once

#include <belay/options.hpp>
#include <belay/verbs/devices.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace belay {

/// Something that is wrong, and what to do about it. Both are for people.
struct Problem {
    std::string cause, remedy;
};

/// Whether one transport works at this end.
struct TransportInfo {
    std::string name{};                ///< Its scheme, such as "verbs".
    std::string library{};             ///< "libibverbs", "UCX" or "libfabric"; empty if it needs none.
    std::string library_version{};     ///< The loaded copy's version, if that is known.
    std::optional<Problem> problem{};  ///< Set if it cannot be used at all.
};

/// What diagnose() found.
struct Diagnosis {
    std::vector<TransportInfo> transports{};           ///< All of them, usable or not.
    std::vector<verbs::DeviceInfo> devices{};          ///< Those that libibverbs lists.
    std::optional<std::size_t> locked_memory_limit{};  ///< The limit in bytes, if there is one.
    std::vector<Problem> warnings{};                   ///< What hampers a transport that is usable.
};

/// Loads every module, and tries each transport as a worker with `options` would start it. It makes no
/// connection, and gives UCX and libfabric the loopback address. It may take a second, on any thread.
/// Errors: those of Worker's constructor. What is wrong with a transport is part of the result.
BELAY_API Diagnosis diagnose(Options options = {});

}  // namespace belay
