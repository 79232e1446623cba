#pragma once

#include "runtime/signal.hpp"
#include "transport/network.hpp"
#include "transport/sim/router.hpp"

namespace belay::detail::sim {

/// A Device while it carries a handshake.
class SimStream final : public Stream {
public:
    SimStream(Loop& loop, Device& device, const SocketAddress& local, const SocketAddress& peer);
    ~SimStream() override;

    Task<std::size_t> read_some(Bytes bytes) override;
    Task<> write(ConstBytes bytes) override;
    bool has_input() const noexcept override { return !device_.handshake_input.empty(); }

    Device& device() const noexcept { return device_; }
    /// A link has taken the device over.
    void let_go() noexcept;

private:
    Loop& loop_;
    Ref<Cable> cable_;
    Device& device_;
    Signal<void> events_;
};

std::unique_ptr<Network> make_network(Node& node, Router& router);

}  // namespace belay::detail::sim
