#include "faults/peer.hpp"

#include <csignal>

namespace belay::test {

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
