// The trials of rules C1 to C7.

#include "check/catalogue.hpp"
#include "check/contents.hpp"

#include <fmt/core.h>

#include <array>

namespace belay::cli::check {
namespace {

using namespace std::chrono_literals;

// A cancel after each of these catches work at another stage.
constexpr std::array<Duration, 4> cancel_delays{0us, 20us, 200us, 2ms};

/// Returns whether the cancel found the operation in flight.
template <class T>
Task<bool> cancel_after(Side& side, Operation<T> operation, Duration delay) {
    if (delay > 0us) co_await side.worker.sleep(delay);
    operation.cancel();
    require(operation.ready(), "a cancelled operation was not ready at once");
    const Result<T> result = std::move(operation).take();
    if (!result) require_error(result, Errc::cancelled, "a cancelled operation");
    co_return !result && result.error().effect() == Effect::unknown;
}

std::string caught_in_flight(std::size_t count, std::size_t tries) {
    return fmt::format("{} of {} caught in flight", count, tries);
}

namespace neighbours {

Task<> client(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    const std::size_t part = side.bulk / 4;
    Operation<void> before = side.peer.write(patterned(side.worker, part, 1), region);
    Operation<void> doomed = side.peer.write(patterned(side.worker, part, 2), region.slice(part, part));
    Operation<void> after = side.peer.write(patterned(side.worker, part, 3), region.slice(2 * part, part));
    co_await cancel_after(side, std::move(doomed), 0us);
    co_await before;
    co_await after;
    co_await side.cue();
}

Task<> listener(ListenerSide& side) {
    const std::size_t part = side.bulk / 4;
    const Buffer memory = canary(side.worker, 3 * part);
    const Lease lease = co_await side.lend(memory);
    co_await side.await_cue();
    require_pattern(memory.slice(0, part).bytes(), part, 1, "the write before a cancelled one is damaged");
    require_pattern(memory.slice(2 * part, part).bytes(), part, 3,
                    "the write after a cancelled one is damaged");
}

}  // namespace neighbours

namespace cancelled_read {

Task<> client(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    std::size_t caught = 0;
    for (const Duration delay : cancel_delays) {
        const Buffer kept = side.worker.allocate(side.bulk);
        caught += co_await cancel_after(side, side.peer.read(kept, region), delay);
        co_await side.until_free(kept);
        write_canary(kept);

        // This one's buffer is dropped, so the pool hands it out again as soon as the library allows.
        Operation<void> dropped = side.peer.read(side.worker.allocate(side.bulk), region);
        caught += co_await cancel_after(side, std::move(dropped), delay);
        const Buffer next = canary(side.worker, side.bulk);

        co_await side.peer.flush();
        co_await side.linger();
        require_canary(kept, "a cancelled read landed in memory that was no longer busy");
        require_canary(next, "a cancelled read landed in memory that the pool had handed out again");
    }
    side.remark = caught_in_flight(caught, 2 * cancel_delays.size());
    co_await side.cue();
}

Task<> listener(ListenerSide& side) {
    const Lease lease = co_await side.lend(patterned(side.worker, side.bulk, 1));
    co_await side.await_cue();
}

}  // namespace cancelled_read

namespace cancelled_write {

Task<> client(ClientSide& side) {
    const RemoteRegion region = co_await side.borrow();
    std::size_t caught = 0;
    for (const Duration delay : cancel_delays) {
        const Buffer source = patterned(side.worker, side.bulk, 1);
        caught += co_await cancel_after(side, side.peer.write(source, region), delay);
        co_await side.until_free(source);
        write_canary(source);
        co_await side.peer.flush();
        co_await side.round_trip();
    }
    side.remark = caught_in_flight(caught, cancel_delays.size());
}

Task<> listener(ListenerSide& side) {
    const Buffer memory = side.worker.allocate(side.bulk);
    const Lease lease = co_await side.lend(memory);
    for (std::size_t round = 0; round < cancel_delays.size(); ++round) {
        co_await side.await_cue();
        require_no_canary(memory, "a cancelled write sent what its source held after it was no longer busy");
        co_await side.cue();
    }
}

}  // namespace cancelled_write

namespace cancelled_receive {

constexpr std::uint64_t messages = 8;

Task<> client(ClientSide& side) {
    const std::size_t size = side.bulk / 4;
    for (std::uint64_t number = 0; number < messages; ++number) {
        const Buffer destination = side.worker.allocate(size);
        {
            // It may be waiting, half filled or finished when it is dropped.
            const Operation<Message> dropped = side.peer.receive_into(destination, TagFilter{0});
            co_await side.cue();
            co_await side.worker.sleep(cancel_delays[number % cancel_delays.size()]);
        }
        write_canary(destination);
        side.waiting_for = "a message whose first receive was dropped";
        const Message message = co_await side.peer.receive(TagFilter{0});
        require_pattern(message.bytes(), size, number,
                        "a message whose first receive was dropped is damaged");
        require_canary(destination, "a message landed in the buffer of a dropped receive");
    }
}

Task<> listener(ListenerSide& side) {
    for (std::uint64_t number = 0; number < messages; ++number) {
        const Buffer message = patterned(side.worker, side.bulk / 4, number);
        co_await side.await_cue();
        co_await side.peer.send(message);
    }
}

}  // namespace cancelled_receive

namespace cancelled_send {

constexpr std::uint64_t messages = 8;

// The last cue has a bit for each message that must have arrived, and above those for each that must not.
Task<> client(ClientSide& side) {
    std::uint64_t verdicts = 0;
    std::size_t caught = 0;
    for (std::uint64_t number = 0; number < messages; ++number) {
        const Buffer source = patterned(side.worker, side.bulk / 2, number);
        Operation<void> send = side.peer.send(source, Tag{number});
        if (number + 1 < messages) send = std::move(send).timeout(cancel_delays[number / 2]);
        if (number % 2 == 0) send.cancel();
        const Result<void> result = co_await send.result();
        if (result) {
            verdicts |= std::uint64_t{1} << number;
        } else if (result.error().effect() == Effect::none) {
            verdicts |= std::uint64_t{1} << (messages + number);
        } else {
            ++caught;
        }
        co_await side.until_free(source);
        write_canary(source);
    }
    side.remark = caught_in_flight(caught, messages - 1);
    co_await side.cue(verdicts);
}

Task<> listener(ListenerSide& side) {
    std::uint64_t arrived = 0;
    Message message = co_await side.peer.receive();
    while (message.tag() < messages) {
        require_pattern(message.bytes(), side.bulk / 2, message.tag(), "a message arrived damaged");
        arrived |= std::uint64_t{1} << message.tag();
        message = co_await side.peer.receive();
    }
    const auto verdicts = message.load<std::uint64_t>();
    require((verdicts & ~arrived) % (1 << messages) == 0, "a send succeeded, and its message did not arrive");
    require(((verdicts >> messages) & arrived) == 0,
            "a send was cancelled with Effect::none, and its message arrived");
}

}  // namespace cancelled_send

namespace cancelled_lending {

Task<> client(ClientSide& side) {
    const Token token = co_await side.receive_token();
    co_await cancel_after(side, side.peer.open(token), 0us);
    co_await side.peer.open(token);
    for (const Duration delay : cancel_delays)
        co_await cancel_after(side, side.peer.request_region(4096, {.path = side.path}), delay);
    co_await side.cue();
    side.waiting_for = "the listener to be rid of the cancelled leases";
    co_await side.await_cue();
}

Task<> listener(ListenerSide& side) {
    const Lease lease = co_await side.lend(side.worker.allocate(4096));
    co_await side.await_cue();
    while (side.peer.stats().leases != 0) co_await side.linger();
    co_await side.cue();
}

}  // namespace cancelled_lending

// The client is the owner here, since only it may stall.
namespace stalled_owner {

Task<> client(ClientSide& side) {
    const Buffer memory = patterned(side.worker, 2 * side.bulk, 1);
    const Lease lease = co_await side.lend(memory, {.path = Path::checked});
    co_await side.await_cue();
    side.signal();
    side.waiting_for = "the listener's memory to come free while this end was stalled";
    side.stall_until_signal();
    side.waiting_for = {};
    co_await side.await_cue();
    require_no_canary(memory, "a cancelled write sent what its source held after it was free");
}

Task<> listener(ListenerSide& side) {
    const RemoteRegion region = co_await side.borrow();
    const Buffer destination = side.worker.allocate(side.bulk), source = patterned(side.worker, side.bulk, 2);
    co_await side.cue();
    co_await side.await_signal();
    co_await cancel_after(side, side.peer.read(destination, region), 2ms);
    co_await cancel_after(side, side.peer.write(source, region.slice(side.bulk, side.bulk)), 2ms);
    co_await side.until_free(destination);
    co_await side.until_free(source);
    write_canary(destination);
    write_canary(source);
    co_await side.signal();
    co_await side.peer.flush();
    co_await side.linger();
    require_canary(destination, "a cancelled read landed when its owner resumed");
    co_await side.cue();
}

}  // namespace stalled_owner

}  // namespace

std::vector<Trial> cancelling_trials() {
    return {
        {"C1", "A cancel is immediate, and spares the writes around it", neighbours::client,
         neighbours::listener},
        {"C2", "A cancelled read never lands in reused memory", cancelled_read::client,
         cancelled_read::listener},
        {"C2", "A cancelled write never sends reused memory", cancelled_write::client,
         cancelled_write::listener},
        {"C3", "A dropped receive loses no message", cancelled_receive::client, cancelled_receive::listener},
        {"C4", "A cancelled send arrives whole or not at all", cancelled_send::client,
         cancelled_send::listener},
        {"C5", "A cancelled open or request_region is undone", cancelled_lending::client,
         cancelled_lending::listener},
        {"C7", "A stalled owner holds none of the borrower's memory", stalled_owner::client,
         stalled_owner::listener},
    };
}

}  // namespace belay::cli::check
