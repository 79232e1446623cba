// A model of an inference server, which aborts a fifth of its requests and reuses their blocks at once.
#pragma once

#include "support/checks.hpp"

#include <belay/kv.hpp>
#include <belay/rpc.hpp>

#include <atomic>
#include <deque>
#include <random>

namespace belay::test {

/// What the servers share with the test. It may be in shared memory, so it has no pointer and no lock.
struct Board {
    static constexpr std::size_t servers = 3, most_lives = 512;

    void publish(std::size_t server, const std::string& address);
    std::string address_of(std::size_t server) const;
    std::uint64_t count(kv::Outcome outcome) const { return transfers[static_cast<std::size_t>(outcome)]; }

    std::atomic<bool> closing{false};
    std::atomic<std::uint64_t> finished{0}, aborted{0}, wrong_blocks{0}, touched_blocks{0};
    std::array<std::atomic<std::uint64_t>, 7> transfers{};

private:
    std::atomic<std::size_t> lives_{0};
    std::array<std::atomic<std::size_t>, servers> latest_{};
    std::array<std::array<char, 64>, most_lives> addresses_{};
};

class ModelServer {
public:
    /// `listen_at` is for the requests that stand in for a proxy's. `pace` is about what a transfer takes.
    ModelServer(Worker& worker, kv::Engine& engine, const std::string& listen_at, Board& board,
                std::size_t index, std::uint64_t seed, Duration pace);

    /// Makes requests until the board is closing, and ends once every block is back and untouched.
    Task<> run();

private:
    using Blocks = std::vector<std::size_t>;
    struct Ask {
        std::uint64_t contents, blocks, writes, owner_aborts;
    };

    Task<> make_requests();
    Task<> request(Ask ask, bool cancels);
    Task<rpc::Reply> answer(Ask ask);
    Task<> see_to_the_end(kv::Grant grant, Blocks blocks, Ask ask);

    Blocks take(std::size_t count);
    void reuse(const Blocks& blocks);
    void fill(const Blocks& blocks, std::uint64_t contents);
    void check(const Blocks& blocks, std::uint64_t contents, bool completed);
    void for_each_piece(const Blocks& blocks,
                        const std::function<void(std::span<std::byte>, std::size_t)>& visit);
    Operation<void> pause() { return worker_.sleep(Duration(random_() % (2 * pace_.count()))); }

    Worker& worker_;
    kv::Engine& engine_;
    Board& board_;
    std::size_t index_;
    std::mt19937_64 random_;
    Duration pace_;
    std::byte canary_;
    std::vector<std::span<std::byte>> layers_;
    kv::Pool pool_;
    std::deque<std::size_t> free_;
    std::map<std::string, rpc::Channel> peers_;
    TaskGroup grants_{worker_};
    rpc::Server front_{worker_};
};

}  // namespace belay::test
