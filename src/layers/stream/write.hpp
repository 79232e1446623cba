#pragma once

#include "connection/host.hpp"
#include "memory/claim.hpp"
#include "runtime/observer.hpp"

namespace belay::detail {

/// One write to a stream: a run of sends, of which all go or none.
class StreamWrite final : public Outcome<void>, Observer {
public:
    explicit StreamWrite(Host& host) noexcept : Outcome(&host), host_(host) {}

    /// Takes the next send, or an empty handle for one that has already succeeded.
    void add(Operation<void> send);
    bool begun() const noexcept { return committed_ || !sends_.empty(); }

    /// Returns the bytes that are still waiting for room in the connection's queue, if any.
    const Buffer& rest() const noexcept { return rest_.buffer(); }
    void set_rest(Buffer rest);

    // One of these follows the last add().

    void finish_adding();
    void abort(const Error& error) noexcept;

private:
    ~StreamWrite() override = default;

    void on_ready() override;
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
    bool committed_ = false;  // A send that has left `sends_` has gone, or will.
};

}  // namespace belay::detail
