#include "faults/relay.hpp"

#include <chrono>

namespace belay::test {

namespace {

void rest() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

/// One direction. It reads nothing while it has bytes to send, so a stalled reader holds the writer back.
struct Pipe {
    /// Returns false once the source has hung up and all is sent.
    bool move(bool losing) {
        if (losing) bytes.clear();
        if (bytes.empty() && !from.receive(bytes) && bytes.empty()) return losing;
        if (!losing) bytes.erase(0, to.send(bytes));
        return true;
    }

    const Socket& from;
    const Socket& to;
    std::string bytes{};
};

}  // namespace

Relay::Relay(const std::string& host, int server_port)
    : listener_(Socket::listening(host)),
      thread_([=, this](const std::stop_token& stop) { run(stop, host, server_port); }) {}

void Relay::run(const std::stop_token& stop, const std::string& host, int server_port) const {
    Socket client;
    while (!stop.stop_requested() && !(client = listener_.accept())) rest();
    if (!client) return;
    const Socket server = Socket::connected(host, server_port);
    Pipe up{client, server};
    Pipe down{server, client};
    while (!stop.stop_requested() && up.move(losing_) && down.move(losing_)) rest();
}

}  // namespace belay::test
