#pragma once

#include "connection/host.hpp"
#include "layers/stream/observer.hpp"
#include "memory/claim.hpp"

namespace belay::detail {

/// One write to a stream: a run of sends, of which all go or none.
class StreamWrite final : public Outcome<void>, Observer {
public:
    explicit StreamWrite(Host& host) noexcept : Outcome(&host), host_(host) {}

    /// Takes the next send, or an empty handle for one that has already succeeded.
    void add(Operation<void> send);
    /// Whether it has had any.
    bool begun() const noexcept { return committed_ || !sends_.empty(); }

    /// What the connection has had no room for yet. Empty if there is none, or none that is still to go.
    const Buffer& rest() const noexcept { return rest_.buffer(); }
    void keep(Buffer rest);

    // One of these follows the last add().

    void seal();
    void give_up(const Error& error) noexcept;

private:
    ~StreamWrite() override = default;

    void on_observed() override;
    void on_cancel(Errc why) noexcept override;
    void on_detach() noexcept override;
    bool uses_connection() const noexcept override { return true; }

    /// Cancels every send, unless the first has started.
    bool withdraw() noexcept;
    /// Lets the sends go on unobserved.
    void abandon() noexcept;

    Host& host_;
    RecycledVector<Operation<void>> sends_;
    Claim rest_;
    bool committed_ = false;  // a send that is no longer in `sends_` has gone, or will
};

}  // namespace belay::detail
