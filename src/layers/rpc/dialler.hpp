#pragma once

#include <belay/rpc/channel.hpp>

#include "handshake/engine.hpp"
#include "runtime/observer.hpp"
#include "runtime/signal.hpp"

namespace belay::detail::rpc {

/// The state of a Channel: it keeps a Client, and connects again when that is wanted and has ended.
class Dialler final : public RefCounted, Observer {
public:
    Dialler(Engine& engine, std::string address, const belay::rpc::ChannelOptions& options);

    Engine& engine() const noexcept { return *engine_; }
    /// It may be empty, or have ended.
    belay::rpc::Client& client() noexcept { return client_; }
    bool connected() const noexcept;
    /// Succeeds or fails with the next attempt to connect, which all who wait share.
    Operation<void> connect();
    /// Returns the pause after so many failures in a row.
    Duration backoff(std::size_t failures) const;

    void on_handle_dropped() noexcept {}

    const belay::rpc::ChannelOptions options;

private:
    void dial();
    void on_ready() override;

    Ref<Engine> engine_;
    std::string address_;
    belay::rpc::Client client_;
    Operation<Connection> connecting_;
    Signal<void> waiting_;
    std::size_t failures_ = 0;
    Timer pause_{[this] { dial(); }};
};

}  // namespace belay::detail::rpc
