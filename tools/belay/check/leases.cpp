// The trials of rules L1 to L7. The listener owns the memory, and the client borrows it.

#include "check/catalogue.hpp"
#include "check/contents.hpp"
#include "check/protocol.hpp"

#include <fmt/core.h>

#include <array>
#include <deque>

namespace belay::cli::check {
namespace {

constexpr std::size_t page = 4096;

Task<> fence(Side& side, Lease& lease) {
    side.waiting_for = "the fence";
    co_await lease.revoke();
    side.waiting_for = {};
}

namespace tokens {

Task<> client(ClientSide& side) {
    Token token = co_await side.receive_token();
    token.bytes.back() ^= std::byte{1};
    require_error(co_await side.peer.open(token).result(), Errc::revoked,
                  "opening a token with one bit changed");
    token = co_await side.receive_token();
    require_error(co_await side.peer.open(token).result(), Errc::revoked,
                  "opening another connection's token");
    token = co_await side.receive_token();
    require_error(co_await side.peer.open(token).result(), Errc::revoked, "opening a revoked token");
    co_await side.cue();
}

Task<> listener(ListenerSide& side) {
    const Buffer memory = side.worker.allocate(page);
    const Lease live = co_await side.lend(memory);
    const Lease foreign = co_await side.share(side.control.lend(memory, {.path = side.path}));
    Lease stale = co_await side.peer.lend(memory, {.path = side.path});
    co_await fence(side, stale);
    co_await side.send_token(stale.token());
    co_await side.await_cue();
}

}  // namespace tokens

namespace scattered_pages {

constexpr std::size_t count = 12;

// Every other page, and in an order that is not that of their addresses.
constexpr std::size_t offset_of(std::size_t index) { return ((2 * (5 * index % count)) + 1) * page; }

Task<> client(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    const Buffer source = patterned(side.worker, count * page, 1), copy = canary(side.worker, count * page);
    co_await side.peer.write(source, region);
    std::vector<Segment> reversed(count);
    for (std::size_t index = 0; index < count; ++index)
        reversed[index] = {index * page, (count - 1 - index) * page, page};
    co_await side.peer.read_segments(copy, region, reversed);
    for (const Segment& segment : reversed) {
        require_same(copy.slice(segment.local_offset, page).bytes(),
                     source.slice(segment.remote_offset, page).bytes(),
                     "a segment was read from the wrong place");
    }
    co_await side.cue();
}

Task<> listener(ListenerSide& side) {
    const Buffer memory = canary(side.worker, ((2 * count) + 1) * page);
    std::vector<Range> pages(count);
    for (std::size_t index = 0; index < count; ++index) pages[index] = {offset_of(index), page};
    const Lease lease = co_await side.share(side.peer.lend_pages(memory, pages, {.path = side.path}));
    co_await side.await_cue();
    const Buffer expected = patterned(side.worker, count * page, 1);
    for (std::size_t index = 0; index < count; ++index) {
        require_same(memory.slice(offset_of(index), page).bytes(), expected.slice(index * page, page).bytes(),
                     "a page does not hold its part of the write");
    }
    for (std::size_t gap = 0; gap <= count; ++gap)
        require_canary(memory.slice(2 * gap * page, page), "a write landed between the pages that were lent");
}

}  // namespace scattered_pages

namespace endings {

Task<> client(ClientSide& side) {
    co_await side.borrow();
    const RemoteRegion region = co_await side.borrow();
    co_await side.peer.write(patterned(side.worker, page, 1), region);
    co_await side.peer.hand_back(region);
    side.waiting_for = "the leases to end";
    co_await side.await_cue();
}

Task<> listener(ListenerSide& side) {
    Lease dropped = co_await side.lend(side.worker.allocate(page));
    const Lease handed_back = co_await side.lend(side.worker.allocate(page));
    const LeaseOptions briefly{.lifetime = std::chrono::milliseconds(10), .path = side.path};
    Lease brief = co_await side.peer.lend(side.worker.allocate(page), briefly);
    const LeaseEnd end_of_dropped = co_await dropped.ended();
    require(end_of_dropped == LeaseEnd::released, "a lease that its borrower dropped was not released");
    const Buffer returned = co_await side.peer.receive_buffer();
    require_pattern(returned.bytes(), page, 1, "memory was handed back without its last write");
    const LeaseEnd end_of_brief = co_await brief.ended();
    require(end_of_brief == LeaseEnd::expired, "a lease with a lifetime did not expire");
    co_await side.cue();
}

}  // namespace endings

/// Keeps several of `start`'s transfers in flight until the listener's cue, and requires that one more fails.
template <class Start>
Task<> transfer_until_fenced(ClientSide& side, Start start) {
    constexpr std::size_t in_flight = 4;
    co_await start();
    co_await side.cue();
    Operation<std::uint64_t> fenced = side.worker.spawn(side.await_cue());
    std::deque<Operation<void>> transfers;
    for (bool refused = false; !transfers.empty() || (!refused && !fenced.ready());) {
        while (!refused && !fenced.ready() && transfers.size() < in_flight) transfers.push_back(start());
        const Result<void> result = co_await transfers.front().result();
        transfers.pop_front();
        if (result) continue;
        require_error(result, Errc::revoked, "a transfer that met the fence");
        refused = true;
    }
    co_await fenced;
    require_error(co_await start().result(), Errc::revoked, "a transfer after the fence");
}

/// Revokes under the client's transfers, and puts the memory to another use at once.
Task<> revoke_under_way(ListenerSide& side) {
    const Buffer memory = patterned(side.worker, side.bulk, 1);
    Lease lease = co_await side.lend(memory);
    co_await side.await_cue();
    co_await side.worker.sleep(std::chrono::milliseconds(1));
    co_await fence(side, lease);
    write_canary(memory);
    co_await side.cue();
    co_await side.await_cue();
    co_await side.linger();
    require_canary(memory, "a write landed after the fence");
}

Task<> write_under_revoke(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    const Buffer source = patterned(side.worker, side.bulk, 2);
    const auto write = [&] { return side.peer.write(source, region); };
    co_await transfer_until_fenced(side, write);
    co_await side.cue();
}

Task<> read_under_revoke(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    const Buffer destination = side.worker.allocate(side.bulk);
    const auto read = [&] { return side.peer.read(destination, region); };
    co_await transfer_until_fenced(side, read);
    co_await side.until_free(destination);
    require_no_canary(destination, "a read saw what the memory held after the fence");
    co_await side.cue();
}

// The client has not heard of the recall when it uses its key, so only the owner's device can refuse. That
// may cost the connection, and so any error will do.
namespace stalled_borrower {

template <Verb Late>
Task<> client(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    const Buffer local = patterned(side.worker, smallest_bulk, 2);
    const auto start = [&] {
        return Late == Verb::write ? side.peer.write(local, region) : side.peer.read(local, region);
    };
    co_await start();
    side.signal();
    side.waiting_for = "the fence, while this end was stalled";
    side.stall_until_signal();
    side.waiting_for = "the late transfer to fail";
    const Result<void> late = co_await start().result();
    co_await side.until_free(local);
    side.signal();
    require_no_canary(local, "a read saw what the memory held after the fence");
    require(!late, "a transfer succeeded after the fence");
}

Task<> listener(ListenerSide& side) {
    const Buffer memory = patterned(side.worker, smallest_bulk, 1);
    Lease lease = co_await side.lend(memory);
    co_await side.await_signal();
    const Clock::time_point start = Clock::now();
    co_await fence(side, lease);
    side.remark += fmt::format(", fenced in {}", format_time(Clock::now() - start));
    write_canary(memory);
    co_await side.signal();
    co_await side.await_signal();
    co_await side.linger();
    require_canary(memory, "a write landed after the fence");
}

}  // namespace stalled_borrower

namespace spared_lease {

Task<> client(ClientSide& side) {
    const RemoteRegion doomed = co_await side.borrow();
    const RemoteRegion spared = co_await side.borrow();
    const Buffer source = patterned(side.worker, side.bulk / 2, 1);
    co_await side.cue();
    side.peer.write(source, doomed).detach();
    co_await side.peer.write(source, spared);
    co_await side.await_cue();
    co_await side.peer.write(patterned(side.worker, side.bulk / 2, 2), spared);
    co_await side.cue();
}

Task<> listener(ListenerSide& side) {
    const std::size_t half = side.bulk / 2;
    const Buffer memory = side.worker.allocate(side.bulk);
    Lease doomed = co_await side.lend(memory.slice(0, half));
    const Lease spared = co_await side.lend(memory.slice(half, half));
    co_await side.await_cue();
    co_await fence(side, doomed);
    co_await side.cue();
    co_await side.await_cue();
    require_pattern(memory.slice(half, half).bytes(), half, 2, "a write into the other lease did not land");
}

}  // namespace spared_lease

namespace vanished_borrower {

Task<> client(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    const Buffer source = patterned(side.worker, side.bulk, 1);
    co_await side.peer.write(source, region);
    side.peer.write(source, region).detach();
    side.peer.abort();
    side.signal();
    side.waiting_for = "the fence";
    side.stall_until_signal();
}

Task<> listener(ListenerSide& side) {
    const Buffer memory = side.worker.allocate(side.bulk);
    Lease lease = co_await side.lend(memory);
    co_await side.await_signal();
    co_await fence(side, lease);
    write_canary(memory);
    co_await side.linger();
    require_canary(memory, "a write of the vanished borrower landed after the fence");
    co_await side.signal();
}

}  // namespace vanished_borrower

namespace requested_region {

// The second region is likely to be the memory that the first one dirtied.
constexpr int rounds = 2;

Task<> client(ClientSide& side) {
    const Buffer zeros = side.worker.allocate(page);
    for (int round = 0; round < rounds; ++round) {
        const RemoteRegion region = co_await side.peer.request_region(page, {.path = side.path});
        const Buffer found = canary(side.worker, page);
        co_await side.peer.read(found, region);
        require_same(found.bytes(), zeros.bytes(), "a requested region is not zeroed");
        co_await side.peer.write(canary(side.worker, page), region);
        co_await side.peer.hand_back(region);
        co_await side.await_cue();
    }
}

Task<> listener(ListenerSide& side) {
    for (int round = 0; round < rounds; ++round) {
        const Buffer memory = co_await side.peer.receive_buffer();
        require(reinterpret_cast<std::uintptr_t>(memory.bytes().data()) % 64 == 0,
                "a requested region is misaligned");
        co_await side.cue();
    }
}

}  // namespace requested_region

namespace several_buffers {

Task<> client(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    const Buffer source = patterned(side.worker, 2 * page, 1);
    co_await side.peer.write(source, region);
    co_await side.cue();
    side.waiting_for = "the renewed lease to expire";
    co_await side.await_cue();
    require_error(co_await side.peer.write(source, region).result(), Errc::revoked,
                  "a write into an expired lease");
}

Task<> listener(ListenerSide& side) {
    const Buffer memory = canary(side.worker, 3 * page);
    const std::array parts{memory.slice(2 * page, page), memory.slice(0, page)};
    Lease lease = co_await side.share(side.peer.lend_buffers(parts, {.path = side.path}));
    co_await side.await_cue();
    const Buffer expected = patterned(side.worker, 2 * page, 1);
    require_same(parts[0].bytes(), expected.slice(0, page).bytes(),
                 "the first buffer lacks its part of the write");
    require_same(parts[1].bytes(), expected.slice(page, page).bytes(),
                 "the second buffer lacks its part of the write");
    require_canary(memory.slice(page, page), "a write landed between the buffers that were lent");
    require(lease.renew(std::chrono::milliseconds(1)), "a live lease could not be renewed");
    const LeaseEnd end_of_lease = co_await lease.ended();
    require(end_of_lease == LeaseEnd::expired, "a renewed lease did not expire");
    require(!lease.renew(std::chrono::hours(1)), "a lease was renewed after its end");
    co_await side.cue();
}

}  // namespace several_buffers

}  // namespace

std::vector<Trial> lease_trials() {
    return {
        {"L1", "A wrong, foreign or stale token opens nothing", tokens::client, tokens::listener},
        {"L1", "Scattered pages are reached, and the gaps are not", scattered_pages::client,
         scattered_pages::listener},
        {"L2", "A lease ends when it is dropped, handed back or due", endings::client, endings::listener},
        {"L3", "No write under way lands after a revoke", write_under_revoke, revoke_under_way},
        {"L3", "No read under way sees memory after a revoke", read_under_revoke, revoke_under_way},
        {"L4", "A revoke spares the connection and its other leases", spared_lease::client,
         spared_lease::listener},
        {"L5", "A borrower that aborts in mid-write is fenced", vanished_borrower::client,
         vanished_borrower::listener},
        {"L6", "A requested region is zeroed and aligned", requested_region::client,
         requested_region::listener},
        {"L7", "A lease covers several buffers, and is renewed until it ends", several_buffers::client,
         several_buffers::listener},
        {"L8", "A stalled borrower's late write is refused", stalled_borrower::client<Verb::write>,
         stalled_borrower::listener},
        {"L8", "A stalled borrower's late read is refused", stalled_borrower::client<Verb::read>,
         stalled_borrower::listener},
    };
}

}  // namespace belay::cli::check
