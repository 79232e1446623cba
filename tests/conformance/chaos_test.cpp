// Every call at once, from both ends, cancelled and dropped at random. The results are not predicted. What is
// checked is the promise: memory is never touched once its owner is released, and in the end all is released.

#include "support/fixture.hpp"

#include <algorithm>
#include <cstdlib>
#include <list>
#include <random>
#include <variant>

namespace belay::test {
namespace {

constexpr std::uint8_t released_mark = 0xdd;
constexpr std::uint8_t live_mark = 0x11;

/// Hands out memory, marks it when the library lets go, and keeps it to see whether the mark stays.
class Watchman {
public:
    Buffer take(Worker& worker, std::size_t size, bool pooled) {
        const Buffer& memory = blocks_.emplace_back(pooled ? worker.allocate(size) : adopted(size));
        const std::span<std::byte> bytes = memory.mutable_bytes();
        fill(memory, live_mark);
        ++unreleased_;
        return memory.with_owner(std::shared_ptr<void>(this, [this, bytes](void*) {
            std::ranges::fill(bytes, std::byte{released_mark});
            --unreleased_;
        }));
    }

    std::size_t unreleased() const { return unreleased_; }
    Check untouched_since_release() {
        for (const Buffer& memory : std::exchange(blocks_, {})) {
            if (Check intact = filled_with(memory.bytes(), released_mark); !intact) return intact;
        }
        return testing::AssertionSuccess();
    }

private:
    std::list<Buffer> blocks_;
    std::size_t unreleased_ = 0;
};

/// One end, and all that it has in hand.
class Player {
public:
    Player(Worker& worker, Connection& connection, Watchman& watchman, std::mt19937& random)
        : worker_(worker), connection_(connection), watchman_(watchman), random_(random) {}

    void act(const Player& peer) {
        const RemoteRegion region = regions_.empty() ? RemoteRegion() : *recent(regions_);
        switch (pick(20)) {
            case 0: return keep(connection_.send(memory(any_size())));
            case 1: return keep(connection_.receive());
            case 2: return keep(connection_.lend(memory(any_size()), any_options()));
            case 3: return keep(connection_.lend_pages(memory(4 * kib), scattered, any_options()));
            case 4: return keep(connection_.offer(memory(any_size()), any_options()));
            case 5: return keep(connection_.receive_region());
            case 6: return keep(connection_.request_region(any_size(), any_options()));
            case 7:
                return keep(connection_.open(peer.leases_.empty() ? Token{} : recent(peer.leases_)->token()));
            case 8: return keep(connection_.write(memory(pick(region.size() + 1)), region));
            case 9: return keep(connection_.write(memory(pick(region.size() + 1)), region, {.notify = 1}));
            case 10: return keep(connection_.read(memory(pick(region.size() + 1)), region));
            case 11: return keep(connection_.compare_exchange(region, 1, 2));
            case 12: return pick(3) == 0 ? keep(connection_.hand_back(region)) : keep(connection_.flush());
            case 13:
                return pick(2) == 0 ? keep(connection_.receive_buffer()) : keep(connection_.notification());
            case 14: return use_lease();
            case 15: return pick(2) == 0 ? drop_any(leases_) : drop_any(regions_);
            case 16: return drop_any(operations_);
            default: return collect();
        }
    }

    bool all_ready() const {
        return std::ranges::all_of(operations_, [](const Any& operation) {
            return std::visit([](const auto& typed) { return !typed || typed.ready(); }, operation);
        });
    }

private:
    using Any = std::variant<Operation<void>, Operation<Message>, Operation<Lease>, Operation<RemoteRegion>,
                             Operation<Buffer>, Operation<std::uint32_t>, Operation<std::uint64_t>>;
    static constexpr std::array<Range, 3> scattered{{{3 * kib, 512}, {0, 8}, {kib, kib}}};

    std::size_t pick(std::size_t count) { return random_() % count; }
    std::size_t any_size() { return pick(std::size_t{2} << pick(19)); }
    Buffer memory(std::size_t size) { return watchman_.take(worker_, size, pick(3) != 0); }
    LeaseOptions any_options() {
        return {pick(4) == 0 ? Access::read : Access::all,
                pick(8) == 0 ? Duration(pick(3) * 100us) : Duration::max(),
                pick(3) == 0 ? Path::checked : Path::automatic};
    }

    // The newest leases and regions are the ones likely to be live.
    template <class T>
    auto recent(T& items) -> decltype(items.end()) {
        return items.end() - 1 - static_cast<std::ptrdiff_t>(pick(std::min<std::size_t>(items.size(), 3)));
    }
    template <class T>
    void drop_any(std::vector<T>& items) {
        if (!items.empty()) items.erase(recent(items));
    }

    template <class T>
    void keep(Operation<T> operation) {
        const std::size_t fate = pick(10);
        if (fate == 0) return std::move(operation).detach();
        if (fate == 1) operation = std::move(operation).timeout(pick(3) * 50us);
        if (fate != 2) operations_.emplace_back(std::move(operation));
    }

    void use_lease() {
        if (leases_.empty()) return;
        Lease& lease = *recent(leases_);
        pick(3) == 0 ? keep(lease.revoke()) : keep(lease.notification());
    }

    void collect() {
        std::erase_if(operations_, [](const Any& operation) {
            return std::visit([](const auto& typed) { return !typed; }, operation);
        });
        for (Any& operation : operations_) {
            std::visit(
                [this](auto& typed) {
                    if (typed.ready() && pick(4) != 0) take(std::move(typed).take());
                },
                operation);
        }
    }

    template <class T>
    void take(Result<T> result) {
        if (!result) {
            for (const Errc fatal : {Errc::protocol_error, Errc::device_error, Errc::peer_lost}) {
                EXPECT_NE(result.error().code(), fatal) << result.error().message();
            }
        } else if constexpr (std::is_same_v<T, Lease>) {
            leases_.push_back(std::move(*result));
        } else if constexpr (std::is_same_v<T, RemoteRegion>) {
            regions_.push_back(std::move(*result));
        } else if constexpr (std::is_same_v<T, Message>) {
            EXPECT_TRUE(filled_with(result->bytes(), live_mark)) << "it was read after its release";
        }
    }

    Worker& worker_;
    Connection& connection_;
    Watchman& watchman_;
    std::mt19937& random_;
    std::vector<Any> operations_;
    std::vector<Lease> leases_;
    std::vector<RemoteRegion> regions_;
};

BELAY_SUITE(Chaos);

TEST_P(Chaos, NoMemoryIsTouchedAfterItsReleaseAndAllIsReleased) {
    set_both(&Options::peer_memory_limit, mib);
    set_both(&Options::revoke_grace, patience);
    listen();
    const char* wanted = std::getenv("BELAY_TEST_CHAOS_ROUNDS");
    const unsigned usual = variant.rdma ? 8 : variant.on_library() ? 20 : 60;
    const unsigned rounds = wanted != nullptr ? static_cast<unsigned>(std::stoul(wanted)) : usual;
    for (unsigned seed = 0; seed < rounds && !HasFailure(); ++seed) {
        SCOPED_TRACE(testing::Message() << "seed " << seed);
        std::mt19937 random(seed);
        Watchman watchman;
        {
            Link ends = link();
            Player one(*client_worker, ends.client, watchman, random);
            Player other(*server_worker, ends.server, watchman, random);
            for (int step = 0; step < 300; ++step) {
                one.act(other);
                other.act(one);
                // Prompt spells let leases be opened; slow ones leave time to be late.
                if (step / 20 % 2 != 0) continue;
                poll_only(random() % 2 == 0 ? client_worker : server_worker);
            }

            Operation<void> end = ends.client.close();
            if (seed % 4 == 1) ends.server = {};
            if (seed % 4 >= 2 && variant.survives_initiator())
                (seed % 4 == 2 ? ends.client : ends.server).abort();
            until([&] { return end.ready() && one.all_ready() && other.all_ready(); });
        }
        until([&] { return watchman.unreleased() == 0; });
        until([&] { return client_worker->stats().connections + server_worker->stats().connections == 0; });
        EXPECT_TRUE(watchman.untouched_since_release());
        EXPECT_EQ(client_worker->stats().bytes_for_peers + server_worker->stats().bytes_for_peers, 0U);
    }
}

}  // namespace
}  // namespace belay::test
