#include "faults/traffic.hpp"

#include <algorithm>

namespace belay::test {

namespace {

// A lease has two halves. The initiator reads the first and writes the second.
constexpr std::size_t largest_half = 128 * kib;
constexpr std::uint64_t message_tag = Traffic::lanes;

template <class T>
void raise_unless(const Result<T>& result, std::initializer_list<Errc> expected) {
    if (result) return;
    const auto matches = [&result](Errc code) { return result.error().code() == code; };
    if (std::ranges::none_of(expected, matches)) result.error().raise();
}

Buffer pool_or_adopted(Worker& worker, bool from_pool, std::size_t size) {
    return from_pool ? zeroed(worker, size) : adopted(size);
}

}  // namespace

// Sent under the tag of its lane. An empty message ends the lane.
struct Traffic::Ticket {
    Token token;
    std::uint64_t contents;  ///< The seed of the first half's pattern. The second half's is one more.
};

Traffic::Traffic(Worker& worker, Connection connection, Role role, std::uint64_t seed)
    : worker_(worker), connection_(std::move(connection)), random_(seed), messages_(worker), lanes_(worker) {
    // The owner's lanes each take turns with two buffers, so that a canary stays for a whole lease.
    const std::size_t per_lane = role == Role::owner ? 2 : 1;
    for (std::size_t i = 0; i < per_lane * lanes; ++i) {
        guarded_.push_back(pool_or_adopted(worker, i % 2 == 0, per_lane * largest_half));
        fill(guarded_.back(), canary);
    }
    messages_.spawn(note_failure(exchange_messages()));
    for (std::uint64_t lane = 0; lane < lanes; ++lane) {
        lanes_.spawn(note_failure(role == Role::owner ? lend_in_turn(lane) : borrow_in_turn(lane)));
    }
}

void Traffic::recall() { recalled_.request_stop(); }

std::size_t Traffic::buffers_busy() const { return std::ranges::count_if(guarded_, &Buffer::busy); }

Check Traffic::canaries_intact() const {
    for (std::size_t i = 0; i < guarded_.size(); ++i) {
        if (Check check = filled_with(guarded_[i], canary); !check) return check << " in buffer " << i;
    }
    return testing::AssertionSuccess();
}

Task<> Traffic::note_failure(Task<> task) {
    try {
        co_await std::move(task);
    } catch (const Exception& exception) {
        failures_.push_back(exception.error());
    }
}

Task<> Traffic::exchange_messages() {
    for (std::uint64_t number = 0;; ++number) {
        const std::size_t size = (number * 7919) % (number % 4 == 0 ? 70 * kib : 200);
        Operation<void> send = connection_.send(patterned(worker_, size, number), Tag{message_tag});
        const Message message = co_await connection_.receive(TagFilter{message_tag});
        EXPECT_TRUE(has_pattern(message.bytes(), size, number)) << "in message " << number;
        co_await send;
    }
}

Task<> Traffic::lend_in_turn(std::uint64_t lane) {
    for (std::size_t turn = 0; !recalled_.stop_requested(); ++turn) {
        co_await lend_once(lane, guarded_[2 * lane + turn % 2]);
    }
    connection_.send("", Tag{lane}).detach();
}

Task<> Traffic::lend_once(std::uint64_t lane, Buffer whole) {
    EXPECT_TRUE(filled_with(whole, canary)) << "it was written after its fence";
    const std::size_t half = 1 + random_() % largest_half;
    const Buffer memory = whole.slice(0, 2 * half);
    Lease lease = co_await connection_.lend(memory);
    const Ticket ticket{lease.token(), random_()};
    write_pattern(memory.slice(0, half), ticket.contents);
    // By the time of the notification, the lease may have been abandoned, and its memory be busy.
    const void* const second_half = address_of(memory.slice(half, half));
    connection_.send(std::as_bytes(std::span(&ticket, 1)), Tag{lane}).detach();

    const std::stop_token stop = recalled_.get_token();
    const Result<std::uint32_t> written = co_await lease.notification().stop_on(stop).result();
    if (written) {
        EXPECT_TRUE(has_pattern(Contents(second_half, half), half, ticket.contents + 1))
            << "at its notification";
        ++progress_;
        co_await worker_.sleep(std::chrono::microseconds(random_() % 500));
    }
    const auto began = Clock::now();
    co_await lease.revoke();
    slowest_revoke_ = std::max<Duration>(slowest_revoke_, Clock::now() - began);
    fill(memory, canary);
    raise_unless(written, {Errc::cancelled});
}

Task<> Traffic::borrow_in_turn(std::uint64_t lane) {
    while (true) {
        const Message message = co_await connection_.receive(TagFilter{lane});
        if (message.size() == 0) co_return;
        const auto ticket = message.load<Ticket>();
        const Result<RemoteRegion> region = co_await connection_.open(ticket.token).result();
        raise_unless(region, {Errc::revoked});
        if (region) co_await use_until_revoked(lane, *region, ticket.contents);
    }
}

Task<> Traffic::use_until_revoked(std::uint64_t lane, RemoteRegion region, std::uint64_t contents) {
    const std::size_t half = region.size() / 2;
    const std::vector<std::byte> expected = pattern(half, contents);
    const Buffer target = guarded_[lane].slice(0, half);
    const Buffer source = pool_or_adopted(worker_, lane % 2 == 1, half);
    write_pattern(source, contents + 1);

    for (WriteOptions options{.notify = 1};; options = {}) {
        EXPECT_TRUE(filled_with(target, canary)) << "a read landed after it had settled";
        Operation<void> write = connection_.write(source, region.slice(half, half), options);
        const Result<void> read = co_await connection_.read(target, region).timeout(10ms).result();
        co_await worker_.settled(target);
        EXPECT_TRUE(!read || same(target, expected)) << "a read succeeded with the wrong bytes";
        fill(target, canary);

        const Result<void> written = co_await write.result();
        raise_unless(read, {Errc::revoked, Errc::timed_out});
        raise_unless(written, {Errc::revoked});
        if (!written) co_return;
        if (options.notify) ++progress_;
    }
}

}  // namespace belay::test
