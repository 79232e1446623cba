// A seeded mix of operations, cancellations and revocations, checked against plain arrays.
// The seed follows --gtest_random_seed, which needs --gtest_shuffle.

#include "support/fixture.hpp"

#include <algorithm>
#include <deque>
#include <random>

namespace belay::test {
namespace {

// Some lent memory with at most one live operation on it, so that its contents are known.
struct Plot {
    Buffer memory;
    Loan loan;
    std::vector<std::byte> model;
    Operation<void> transfer;
    Buffer read_into;
    std::vector<std::byte> should_read;
};

struct Letter {
    std::uint64_t number;
    std::size_t size;
    Operation<void> send;
    bool may_be_missing = false;
};

class Model : public Conformance {
protected:
    void run(unsigned seed, int steps) {
        SCOPED_TRACE(testing::Message() << "seed " << seed);
        random_.seed(seed);
        for (std::size_t i = 0; i < plots_.size(); ++i) {
            Plot& plot = plots_[i];
            plot.memory = i % 2 == 0 ? server_worker->allocate(plot_size) : adopted(plot_size);
            plot.model.assign(plot_size, std::byte{0});
            plot.loan = share(plot.memory);
        }
        const Buffer counter = server_worker->allocate(8);
        const Loan counter_loan = share(counter, {.access = Access::all});
        std::uint64_t sum = 0;

        for (int step = 0; step < steps && !HasFailure(); ++step) {
            Plot& plot = plots_[below(plots_.size())];
            switch (below(10)) {
                case 0: write(plot); break;
                case 1: read(plot); break;
                case 2: abandon_a_write(plot); break;
                case 3: revoke_under_a_write(plot); break;
                case 4:
                case 5: send(); break;
                case 6: cancel_a_send(); break;
                case 7: receive(); break;
                case 8:
                    client.fetch_add(counter_loan.region, step).detach();
                    sum += step;
                    break;
                default: poll_only(below(2) == 0 ? client_worker : server_worker);
            }
        }

        for (Plot& plot : plots_) settle(plot);
        send();
        while (!letters_.empty() && !HasFailure()) take(get(server.receive()));
        get(client.flush());
        EXPECT_EQ(counter.load<std::uint64_t>(), sum);
        plots_ = {};
    }

    void TearDown() override {
        plots_ = {};
        letters_.clear();
        Conformance::TearDown();
    }

private:
    static constexpr std::size_t plot_size = 128 * kib;

    std::size_t below(std::size_t limit) { return random_() % limit; }
    // As often tiny as large.
    std::size_t some_size() { return below(plot_size >> below(16)); }
    Range some_range() {
        const std::size_t size = some_size();
        return {below(plot_size - size), size};
    }

    void settle(Plot& plot) {
        if (plot.transfer) get(std::exchange(plot.transfer, {}));
        if (plot.read_into) {
            EXPECT_TRUE(same(std::exchange(plot.read_into, {}).bytes(), plot.should_read));
        }
        EXPECT_TRUE(same(plot.memory.bytes(), plot.model));
    }
    Operation<void> begin_write(Plot& plot, Range range) {
        const Buffer source = patterned(*client_worker, range.size, random_());
        std::ranges::copy(source.bytes(), plot.model.data() + range.offset);
        return client.write(source, plot.loan.region.slice(range.offset, range.size));
    }
    void write(Plot& plot) {
        settle(plot);
        plot.transfer = begin_write(plot, some_range());
    }
    void read(Plot& plot) {
        settle(plot);
        const Range range = some_range();
        const Bytes expected = Bytes(plot.model).subspan(range.offset, range.size);
        plot.should_read.assign(expected.begin(), expected.end());
        plot.read_into = client_worker->allocate(range.size);
        plot.transfer = client.read(plot.read_into, plot.loan.region.slice(range.offset, range.size));
    }
    // Any part of the first write may land, but the second must cover it.
    void abandon_a_write(Plot& plot) {
        settle(plot);
        const Range range = some_range();
        begin_write(plot, range).cancel();
        plot.transfer = begin_write(plot, range);
    }
    void revoke_under_a_write(Plot& plot) {
        settle(plot);
        begin_write(plot, some_range()).detach();
        get(plot.loan.lease.revoke());
        std::ranges::copy(plot.memory.bytes(), plot.model.begin());
        plot.loan = share(plot.memory, {.path = below(3) == 0 ? Path::checked : Path::automatic});
    }

    void send() {
        const std::uint64_t number = next_number_++;
        const std::size_t size = some_size();
        letters_.push_back({number, size, client.send(patterned(*client_worker, size, number), Tag{number})});
    }
    void cancel_a_send() {
        if (letters_.empty()) return;
        const auto letter = letters_.begin() + static_cast<std::ptrdiff_t>(below(letters_.size()));
        if (!letter->send) return;
        letter->send.cancel();
        const Result<void> result = std::exchange(letter->send, {}).take();
        if (result) return;
        letter->may_be_missing = true;
        if (result.error().effect() == Effect::none) letters_.erase(letter);
    }
    void receive() {
        Operation<Message> next = server.receive();
        turn();
        if (next.ready() && below(4) != 0) take(get(std::move(next)));
    }
    void take(const Message& message) {
        while (!letters_.empty() && letters_.front().may_be_missing &&
               letters_.front().number < message.tag()) {
            letters_.pop_front();
        }
        ASSERT_FALSE(letters_.empty()) << "message " << message.tag() << " should not have arrived";
        Letter& letter = letters_.front();
        ASSERT_EQ(message.tag(), letter.number);
        EXPECT_TRUE(has_pattern(message.bytes(), letter.size, letter.number));
        if (letter.send) get(std::move(letter.send));
        letters_.pop_front();
    }

    std::mt19937_64 random_;
    std::array<Plot, 4> plots_;
    std::deque<Letter> letters_;
    std::uint64_t next_number_ = 0;
};
BELAY_ON_EVERY_VARIANT(Model);

TEST_P(Model, ARandomMixOfOperationsMatchesTheModel) {
    use_small_window();
    connect();
    const int first = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 1;
    for (int seed = first; seed < first + 3; ++seed) run(seed, variant.rdma ? 200 : 2000);
    EXPECT_TRUE(still_connected());
}

}  // namespace
}  // namespace belay::test
