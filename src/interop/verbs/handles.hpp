// What the public handles of raw connections share.
#pragma once

#include <belay/worker.hpp>

#include "base/failure.hpp"
#include "handshake/engine.hpp"

namespace belay::detail::verbs {

/// The state behind a handle. A forked child neither uses nor destroys a state of its parent's.
class HandleState : public RefCounted {
public:
    /// Returns null for an empty handle, and for one of the parent's.
    template <class State>
    static State* of(const auto& handle) noexcept {
        auto* state = static_cast<State*>(Internals::state(handle).get());
        return state != nullptr && state->is_ours() ? state : nullptr;
    }

private:
    bool is_ours() const noexcept { return !fork_guard_.inherited(); }
    void destroy() noexcept final {
        if (is_ours()) delete this;
    }

    ForkGuard fork_guard_;
};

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
        failure(Errc::invalid_argument,
                "a raw connection's address has no scheme such as {}://; write HOST:PORT", address.transport)
            .raise();
    }
    return address;
}

}  // namespace belay::detail::verbs
