// Agreeing on version, secret and transport. client.cpp and server.cpp each have one end's turns.
#pragma once

#include <belay/connection.hpp>

#include "handshake/conversation.hpp"
#include "handshake/engine.hpp"

#include <array>
#include <memory>
#include <string>

namespace belay::detail {

// Each throws if the handshake fails. `address` says which transport, if any, this end insists on.

Task<Connection> shake_hands_as_client(Engine& engine, std::unique_ptr<Stream> stream, Address address);
Task<Connection> shake_hands_as_server(Engine& engine, std::unique_ptr<Stream> stream, Address address);

/// What the two ends have in common.
class Handshake : Pinned {
public:
    Handshake(Engine& engine, Stream& stream, Address address);
    ~Handshake();

protected:
    /// A proposal is this, followed by the transport's own blob.
    using TransportName = std::array<char, 8>;

    /// Holds a place among Options::max_connections from now on, or throws `refused`.
    void take_place();
    void check_secrets_agree() const;
    /// Enough to let it choose a transport that is not open to strangers.
    bool trusts_peer() const;
    Connection finish();

    Engine& engine_;
    const Options& options_;
    Conversation talk_;
    Address address_;
    Hello mine_;
    Hello theirs_{};
    std::string transport_;
    std::unique_ptr<LinkSetup> setup_;
    std::string passed_over_;  // why the transports before it were not chosen

private:
    std::string reason() const;

    bool has_place_ = false;
};

}  // namespace belay::detail
