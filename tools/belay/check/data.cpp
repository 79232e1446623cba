// The trials of rules D1 to D7.

#include "check/catalogue.hpp"
#include "check/contents.hpp"
#include "check/protocol.hpp"

#include <algorithm>
#include <array>

namespace belay::cli::check {
namespace {

/// These lie on both sides of the sizes at which transports change their ways.
std::vector<std::size_t> telling_sizes(const Side& side) {
    return {1, 64, 65, 257, 4096, 4097, (16 << 10) + 1, side.bulk - 1, 8};
}

namespace message_order {

constexpr Tag wanted{1000};

Task<> client(ClientSide& side) {
    co_await side.await_cue();
    co_await side.peer.send("", wanted);
    std::vector<Operation<void>> sends;
    for (const std::size_t size : telling_sizes(side))
        sends.push_back(side.peer.send(patterned(side.worker, size, size)));
    for (Operation<void>& send : sends) co_await send;
    co_await side.cue();
}

Task<> listener(ListenerSide& side) {
    Operation<Message> next = side.peer.receive();
    const Operation<Message> filtered = side.peer.receive(TagFilter{wanted.value});
    co_await side.cue();
    Message message;
    for (const std::size_t size : telling_sizes(side)) {
        message = co_await next;
        require(message.tag() != wanted.value,
                "a receive without a filter was matched before one with a filter");
        require_pattern(message.bytes(), size, size, "a message is damaged or out of order");
        next = side.peer.receive();
    }
    message = co_await next;
    require(message.tag() == cue_tag.value, "a message arrived twice");
}

}  // namespace message_order

// The last byte is the likeliest to be late, so it is looked at first, and the expected bytes are made ahead.
void require_landed(const Buffer& memory, const Buffer& expected) {
    const std::span<const std::byte> found = memory.bytes().first(expected.size());
    require(found.back() == expected.bytes().back(),
            "the end of a write was not in place when its owner heard of it");
    require_same(found, expected.bytes(), "a write was not in place when its owner heard of it");
}

namespace write_then_tell {

enum class By { message, notification };

template <By Means>
Task<> client(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    for (const std::size_t size : telling_sizes(side)) {
        const Buffer source = patterned(side.worker, size, size);
        side.waiting_for = "the listener to hear of a write";
        co_await side.await_cue();
        WriteOptions options;
        if (Means == By::notification) options.notify = static_cast<std::uint32_t>(size);
        co_await side.peer.write(source, region, options);
        if (Means == By::message) co_await side.cue();
    }
}

template <By Means>
Task<> listener(ListenerSide& side) {
    const Buffer memory = side.worker.allocate(side.bulk);
    Lease lease = co_await side.lend(memory);
    for (const std::size_t size : telling_sizes(side)) {
        const Buffer expected = patterned(side.worker, size, size);
        write_canary(memory.slice(0, size));
        co_await side.cue();
        if (Means == By::message) {
            co_await side.await_cue();
        } else {
            const std::uint32_t value = co_await lease.notification();
            require(value == size, "a notification has the wrong value");
        }
        require_landed(memory, expected);
    }
}

}  // namespace write_then_tell

namespace overwritten {

// The later write is small and at the end, where it has the best chance of overtaking.
constexpr std::size_t tail = 64;

Task<> client(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    const Buffer earlier = patterned(side.worker, side.bulk, 1), later = patterned(side.worker, tail, 2);
    side.peer.write(earlier, region).detach();
    side.peer.write(earlier, region).cancel();
    co_await side.peer.write(later, region.slice(side.bulk - tail, tail));
    co_await side.peer.flush();
    co_await side.cue();
}

Task<> listener(ListenerSide& side) {
    const Buffer memory = side.worker.allocate(side.bulk);
    const Lease lease = co_await side.lend(memory);
    co_await side.await_cue();
    co_await side.linger();
    require_pattern(memory.slice(side.bulk - tail, tail).bytes(), tail, 2,
                    "an abandoned write landed on a later one");
}

}  // namespace overwritten

namespace separate_credit {

// A connection has room for 1024 that are unread.
constexpr std::uint32_t notifications = 1100;

Task<> client(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    const Buffer source = side.worker.allocate(8);
    std::vector<Operation<void>> writes(notifications);
    for (std::uint32_t number = 0; number < notifications; ++number)
        writes[number] = side.peer.write(source, region, {.notify = number});
    co_await writes.front();
    // Once a round trip brings no more of them to an end, they have run out of credit.
    side.waiting_for = "a message to pass unread notifications";
    for (std::ptrdiff_t before = -1, finished = 0; finished != before;) {
        co_await side.cue(1);
        co_await side.await_cue();
        co_await side.linger();
        before = std::exchange(finished, std::ranges::count_if(writes, &Operation<void>::ready));
    }
    require(!writes.back().ready(), "notifications did not wait for credit");
    co_await side.cue(0);
    side.waiting_for = "credit to come back";
    for (Operation<void>& write : std::span(writes).subspan(1)) co_await write;
}

Task<> listener(ListenerSide& side) {
    Lease lease = co_await side.lend(side.worker.allocate(8));
    for (;;) {
        const std::uint64_t again = co_await side.await_cue();
        if (again == 0) break;
        co_await side.cue();
    }
    std::vector<bool> seen(notifications);
    for (std::uint32_t count = 0; count < notifications; ++count) {
        const std::uint32_t number = co_await lease.notification();
        require(number < notifications && !seen[number], "a notification arrived twice, or was never sent");
        seen[number] = true;
    }
}

}  // namespace separate_credit

namespace refusals {

constexpr std::size_t size = 256;

Task<> client(ClientSide& side) {
    const RemoteRegion readable = co_await side.borrow();
    const RemoteRegion writable = co_await side.borrow();
    const RemoteRegion words = co_await side.borrow();
    const Buffer fitting = patterned(side.worker, size, 1), larger = patterned(side.worker, size + 1, 1);
    Connection& peer = side.peer;
    require_error(co_await peer.write(fitting, readable).result(), Errc::access_denied,
                  "a write without access");
    require_error(co_await peer.read(fitting, writable).result(), Errc::access_denied,
                  "a read without access");
    require_error(co_await peer.fetch_add(writable, 1).result(), Errc::access_denied,
                  "an atomic without access");
    require_error(co_await peer.write(larger, writable).result(), Errc::out_of_bounds,
                  "a write past the end");
    require_error(co_await peer.read(larger, readable).result(), Errc::out_of_bounds, "a read past the end");
    require_error(co_await peer.fetch_add(words.slice(4, 8), 1).result(), Errc::misaligned,
                  "a misaligned atomic");
    require_no_canary(fitting, "a refused read moved bytes");
    require_no_canary(larger, "a refused read moved bytes");
    co_await peer.read(fitting, readable);
    require_canary(fitting, "a read after the refusals is damaged");
    co_await side.cue();
}

Task<> listener(ListenerSide& side) {
    const Buffer memory = canary(side.worker, 4 * size);
    const Lease readable = co_await side.lend(memory.slice(0, size), {.access = Access::read});
    const Lease writable = co_await side.lend(memory.slice(size, size), {.access = Access::write});
    // Some devices have no atomics, and the other refusals are worth trying there too.
    const Lease words = co_await side.peer.lend(memory.slice(3 * size, size), {.access = Access::all});
    co_await side.send_token(words.token());
    co_await side.await_cue();
    require_canary(memory, "a refused operation moved bytes");
}

}  // namespace refusals

namespace closing {

constexpr std::uint64_t messages = 4;

Task<> client(ClientSide& side) {
    const Buffer source = side.worker.allocate(side.bulk / 4);
    for (std::uint64_t number = 0; number + 1 < messages; ++number) {
        write_pattern(source, number);
        co_await side.peer.send(source);
    }
    write_pattern(source, messages - 1);
    side.peer.send(source).detach();
    side.waiting_for = "the close";
    co_await side.peer.close();
    side.peer.abort();
    side.signal();
}

// It reads nothing until the client has gone, so the library must have had it all.
Task<> listener(ListenerSide& side) {
    co_await side.await_signal();
    for (std::uint64_t number = 0; number < messages; ++number) {
        const Message message = co_await side.peer.receive();
        require_pattern(message.bytes(), side.bulk / 4, number,
                        "a message whose source was reused is damaged");
    }
    require_error(co_await side.peer.receive().result(), Errc::closed, "a receive after the peer's close");
}

}  // namespace closing

// The control connection is the second one to the word.
namespace atomics {

constexpr std::size_t rounds = 4, at_once = 32;
constexpr std::uint64_t total = 2 * rounds * at_once, exchanged = 0x0123'4567'89ab'cdef;

Task<> client(ClientSide& side) {
    const RemoteRegion word = co_await side.borrow();
    const Token token = co_await side.receive_token();
    RemoteRegion same_word = side.on_control(side.control.open(token));
    std::vector<std::uint64_t> seen;
    for (std::size_t round = 0; round < rounds; ++round) {
        std::vector<Operation<std::uint64_t>> ours, others;
        for (std::size_t count = 0; count < at_once; ++count) {
            ours.push_back(side.peer.fetch_add(word, 1));
            others.push_back(side.control.fetch_add(same_word, 1));
        }
        side.control_worker.poll();
        for (Operation<std::uint64_t>& add : ours) {
            const std::uint64_t previous = co_await add;
            seen.push_back(previous);
        }
        for (Operation<std::uint64_t>& add : others) seen.push_back(side.on_control(std::move(add)));
    }
    std::ranges::sort(seen);
    require(std::ranges::adjacent_find(seen) == seen.end() && seen.back() == total - 1,
            "the additions did not each see another value");
    const std::uint64_t after_miss = co_await side.peer.compare_exchange(word, total + 1, 0);
    const std::uint64_t after_hit = co_await side.peer.compare_exchange(word, total, exchanged);
    require(after_miss == total && after_hit == total, "compare_exchange gave the wrong value");
    // The control worker is not polled, and so could not answer a recall.
    same_word = {};
    side.on_control(side.control.flush());
    co_await side.cue();
}

Task<> listener(ListenerSide& side) {
    const Buffer word = side.worker.allocate(8);
    const Lease first = co_await side.lend(word, {.access = Access::all});
    Lease second = co_await side.share(side.control.lend(word, {.access = Access::all, .path = side.path}));
    co_await side.await_cue();
    require(word.load<std::uint64_t>() == exchanged, "the word does not hold what compare_exchange stored");
    co_await second.ended();
}

}  // namespace atomics

namespace sent_at_once {

Task<> client(ClientSide& side) {
    co_await side.round_trip();
    co_await side.linger();
    const Operation<void> send = side.peer.send(patterned(side.worker, 8, 1));
    side.waiting_for = "a message to arrive without a poll of its sender";
    side.stall_until_signal();
}

Task<> listener(ListenerSide& side) {
    co_await side.answer_round_trip();
    co_await side.peer.receive();
    co_await side.signal();
}

}  // namespace sent_at_once

}  // namespace

std::vector<Trial> data_trials() {
    using write_then_tell::By;
    return {
        {"D1", "Messages arrive whole, once and in order", message_order::client, message_order::listener},
        {"D2", "A write is in place when a later message arrives", write_then_tell::client<By::message>,
         write_then_tell::listener<By::message>},
        {"D2", "A write is in place when its notification arrives", write_then_tell::client<By::notification>,
         write_then_tell::listener<By::notification>},
        {"D2", "An abandoned write never lands on a later one", overwritten::client, overwritten::listener},
        {"D3", "Unread notifications wait for credit, and let messages pass", separate_credit::client,
         separate_credit::listener},
        {"D4", "Bad bounds, access or alignment move nothing", refusals::client, refusals::listener},
        {"D5", "A sent buffer can be reused, and a close delivers all", closing::client, closing::listener},
        {"D6", "Atomics are atomic across two connections", atomics::client, atomics::listener},
        {"D7", "Work on an idle connection goes out at once", sent_at_once::client, sent_at_once::listener},
    };
}

}  // namespace belay::cli::check
