#pragma once

#include "support/socket.hpp"

#include <atomic>
#include <thread>

namespace belay::test {

/// Joins one client to a server by two TCP connections, as a load balancer does. It runs on its own thread.
class Relay {
public:
    Relay(const std::string& host, int server_port);

    int port() const { return listener_.port(); }
    /// From now on it swallows all bytes and keeps both sockets open, as when the far host has vanished.
    void lose_everything() { losing_ = true; }

private:
    void run(const std::stop_token& stop, const std::string& host, int server_port) const;

    Socket listener_;
    std::atomic<bool> losing_ = false;
    std::jthread thread_;
};

}  // namespace belay::test
