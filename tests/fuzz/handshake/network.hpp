// The fuzzer's own sockets, all on loopback.
#pragma once

#include "base/descriptor.hpp"
#include "fuzzer.hpp"

namespace belay::fuzz {

using detail::Descriptor;

/// Moves the process, which must have one thread, to a network where it is alone. False if it may not.
bool leave_the_hosts_network();

// Closing a connected socket resets it, so that no port lingers in TIME_WAIT. Only connecting blocks.

Descriptor listen_on_loopback();
std::uint16_t port_of(const Descriptor& socket);
Descriptor connect_on_loopback(std::uint16_t port);
/// Empty if nobody is waiting.
Descriptor accept_waiting(const Descriptor& listener);
/// Where a server looks for a client whose shm proposal has a name of zeros.
Descriptor listen_for_shm_server();

void send_some(const Descriptor& socket, View bytes);
/// Appends what has arrived. False once the other end has hung up.
bool receive_some(const Descriptor& socket, Blob& bytes);

}  // namespace belay::fuzz
