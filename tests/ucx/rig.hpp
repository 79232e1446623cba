#pragma once

#include "support/fixture.hpp"

#include <belay/ucx.hpp>

namespace belay::test {

/// A UCX context on each worker, over TCP on loopback. `near` is the client's endpoint, and `far` the
/// server's.
class Ucx : public OverTcp {
protected:
    /// UCX sends this much by rendezvous, and no socket takes it at once.
    static constexpr std::size_t large = 16 * mib;

    Ucx();
    void TearDown() override;

    /// Each of these includes the one before.
    void open();
    void listen_with_ucx();
    void join(ucx::ErrorHandling errors = ucx::ErrorHandling::peer);
    /// One more connection to `door`, as its client's endpoint and its server's.
    std::pair<ucx::Endpoint, ucx::Endpoint> another(ucx::ErrorHandling errors = ucx::ErrorHandling::peer);

    void say(ucx::Endpoint& from, std::string_view text, std::uint64_t tag = 0);
    std::string hear(ucx::Context& at, TagFilter filter = {});
    /// Returns once all that `near` has sent so far has arrived.
    void await_arrival();

    ucx::Context near_context, far_context;
    ucx::Listener door;
    ucx::Endpoint near, far;
};

inline Bytes bytes_in(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace belay::test
