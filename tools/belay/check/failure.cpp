// The trials of rules F1 to F6. A connection is aborted here where the rules speak of a peer that dies.

#include "check/catalogue.hpp"
#include "check/contents.hpp"
#include "check/protocol.hpp"

namespace belay::cli::check {
namespace {

namespace lost_peer {

Task<> client(ClientSide& side) {
    co_await side.peer.send(patterned(side.worker, 100, 1), Tag{1});
    co_await side.round_trip();
    side.peer.abort();
    side.waiting_for = "the listener to notice the loss";
    side.stall_until_signal();
}

Task<> listener(ListenerSide& side) {
    Operation<Message> pending = side.peer.receive(TagFilter{2});
    co_await side.answer_round_trip();
    require_error(co_await pending.result(), Errc::peer_lost, "a receive from a peer that has gone");
    const Result<Message> early = co_await side.peer.receive().result();
    require(early.has_value(), "a message that had arrived was lost with its sender");
    require_pattern(early->bytes(), 100, 1, "a message that had arrived is damaged");
    co_await side.signal();
}

}  // namespace lost_peer

namespace memory_limit {

Task<> client(ClientSide& side) {
    require_error(co_await side.peer.request_region(listener_memory_limit + 1).result(), Errc::out_of_memory,
                  "a request beyond the listener's peer_memory_limit");
    co_await side.round_trip();
}

Task<> listener(ListenerSide& side) { return side.answer_round_trip(); }

}  // namespace memory_limit

namespace aborted_read {

Task<> client(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    const Buffer destination = side.worker.allocate(side.bulk);
    co_await side.peer.read(destination, region);
    side.peer.read(destination, region).detach();
    side.peer.abort();
    co_await side.until_free(destination);
    write_canary(destination);
    static_cast<void>(co_await side.peer.flush().result());
    co_await side.linger();
    require_canary(destination, "a read of an aborted connection landed in memory that was no longer busy");
}

Task<> listener(ListenerSide& side) {
    const Lease lease = co_await side.lend(patterned(side.worker, side.bulk, 1));
    co_await side.peer.ended();
}

}  // namespace aborted_read

namespace stalled_reader {

// With the largest transfers, that is more than a ring, a socket or the window of messages holds.
constexpr int messages = 4;

Task<> client(ClientSide& side) {
    co_await side.round_trip();
    side.signal();
    side.waiting_for = "the listener to serve one connection while another was stalled";
    side.stall_until_signal();
    side.waiting_for = {};
    for (int number = 0; number < messages; ++number) {
        const Message message = co_await side.peer.receive(TagFilter{0});
        require_pattern(message.bytes(), side.bulk, 1, "a message that waited for a stalled peer is damaged");
    }
}

Task<> listener(ListenerSide& side) {
    const Buffer message = patterned(side.worker, side.bulk, 1);
    co_await side.answer_round_trip();
    co_await side.await_signal();
    std::vector<Operation<void>> sends(messages);
    for (Operation<void>& send : sends) send = side.peer.send(message);
    co_await side.linger();
    co_await side.signal();
    for (Operation<void>& send : sends) co_await send;
}

}  // namespace stalled_reader

namespace first_data {

Task<> client(ClientSide& side) {
    co_await side.peer.send(patterned(side.worker, side.bulk, 1));
    const Message answer = co_await side.peer.receive();
    require_pattern(answer.bytes(), side.bulk, 2, "the first message from the listener is damaged");
}

Task<> listener(ListenerSide& side) {
    co_await side.peer.send(patterned(side.worker, side.bulk, 2));
    const Message first = co_await side.peer.receive();
    require_pattern(first.bytes(), side.bulk, 1, "the first message from the client is damaged");
}

}  // namespace first_data

}  // namespace

std::vector<Trial> failure_trials() {
    return {
        {"F1", "A peer that aborts is lost, and what it had sent is kept", lost_peer::client,
         lost_peer::listener},
        {"F2", "A peer cannot exceed its memory limit", memory_limit::client, memory_limit::listener},
        {"F3", "A connection can be aborted with a read in flight", aborted_read::client,
         aborted_read::listener},
        {"F5", "A stalled peer delays no other", stalled_reader::client, stalled_reader::listener},
        {"F6", "A new connection carries data both ways", first_data::client, first_data::listener},
    };
}

}  // namespace belay::cli::check
