#include "faults/peer.hpp"

#include <charconv>
#include <csignal>
#include <cstdlib>

namespace belay::test {

std::size_t setting(const char* name, std::size_t fallback) {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') return fallback;
    const std::string_view text = value;
    std::size_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error != std::errc() || end != text.end() || number == 0) {
        give_up(std::string(name) + " must be a positive number");
    }
    return number;
}

Lease Faults::lend_to_child(const Buffer& memory, LeaseOptions options) {
    Lease lease = get(client.lend(memory, options));
    get(client.send(lease.token().bytes));
    return lease;
}

void Faults::until_stopped(const Process& child, Where where) {
    until([&child] { return child.stopped() || child.status(); }, where);
    if (child.status()) give_up("the child ended instead of stopping", where);
}

RemoteRegion borrow(Worker& worker, Connection& connection) {
    return worker.run(connection.open(worker.run(connection.receive()).load<Token>()));
}

void serve_connection(Worker& worker, Connection& /*connection*/) { serve(worker); }

void stop_self() { ::raise(SIGSTOP); }

}  // namespace belay::test
