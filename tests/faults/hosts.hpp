#pragma once

#include "faults/network.hpp"
#include "faults/peer.hpp"

namespace belay::test {

bool is_running(const std::string& interface);
/// Whether a TCP socket on this thread's host has had to repeat its SYN.
bool has_unanswered_connect();

/// For tests that set up hosts of their own: the client's at 198.51.100.1 on the interface `near`, and the
/// server's at 198.51.100.2 on `far`.
class TwoHosts : public Faults {
protected:
    void SetUp() override;

    /// Runs `body` in a child, on the client's host. Skips the test if the hosts cannot be made.
    void on_two_hosts(const std::function<void()>& body);

    // The rest is for `body`.

    /// Moves this thread, and the sockets and children that it makes from now on, to that host.
    void enter(Network::Side side) const;
    /// Runs lines of `ip -batch` on that host.
    void configure(Network::Side side, const std::string& lines) const;
    /// Gives the hosts 2001:db8::1 and 2001:db8::2 as well.
    void add_ipv6() const;
    /// Replaces a file of the system, for this process and its children.
    static void replace_file(const std::string& path, const std::string& contents);
    /// Starts a server on its host that echoes messages, and returns its Listener::address().
    std::string start_server(const std::string& address);
    Check echoes(const std::string& address);

private:
    std::optional<Network> network_;
    std::vector<std::unique_ptr<Process>> servers_;
};

}  // namespace belay::test
