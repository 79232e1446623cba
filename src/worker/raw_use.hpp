// What the interfaces for plain peers, raw verbs and UCX, ask of a worker.
#pragma once

#include <belay/worker.hpp>

#include "base/failure.hpp"
#include "handshake/engine.hpp"

namespace belay::detail {

/// Throws unless `worker` can have raw connections.
inline Engine& engine_for_raw_use(Worker& worker) {
    Engine& engine = *Internals::state(worker);
    engine.check_thread();
    engine.check_process();
    // A worker closes its mailbox before it runs its last callbacks, and nothing would end what those made.
    const WorkerRef mailbox = engine.ref();
    if (!is_open(*Internals::state(mailbox))) raise(Errc::closed, "the worker is being destroyed");
    if (engine.environment() != nullptr)
        raise(Errc::unsupported, "a simulated worker has no raw connections");
    return engine;
}

inline Address parse_raw_address(std::string_view text) {
    Address address = Address::parse(text);
    if (address.has_scheme) {
        raise(Errc::invalid_argument,
              "a raw connection's address has no scheme such as {}://; write HOST:PORT", address.transport);
    }
    return address;
}

}  // namespace belay::detail
