#include "arena.hpp"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <numeric>
#include <utility>

namespace belay::bench {

namespace {

constexpr Seconds slice_time = std::chrono::milliseconds(5);
// The first slices find how much work fills one, and warm the caches and the page tables.
constexpr std::size_t most_warm_up_rounds = 10, fewest_warm_up_rounds = 2, fewest_rounds = 3;

}  // namespace

struct Arena::Board {
    struct alignas(128) Side {
        std::atomic<std::size_t> arrived;
        std::size_t size;
        std::array<char, 8192> words;
    };
    std::array<Side, 2> sides;
};

void Arena::run(const std::function<void(Arena&)>& body) {
    auto* const board =
        new (mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Board{};
    // The leader would wait for ever for a child that has failed.
    std::signal(SIGCHLD, [](int) { _exit(1); });
    const Child follower([&] {
        Arena arena(*board, 1);
        body(arena);
    });
    Arena arena(*board, 0);
    body(arena);
}

void Arena::leave() const {
    while (!leads()) pause();
    _exit(std::fflush(stdout));
}

void Arena::meet(const std::function<void()>& poll) {
    const std::size_t turn = ++board_.sides[side_].arrived;
    while (board_.sides[1 - side_].arrived < turn) poll();
}

std::string Arena::exchange(std::string_view mine, const std::function<void()>& poll) {
    Board::Side& ours = board_.sides[side_];
    const Board::Side& theirs = board_.sides[1 - side_];
    if (mine.size() > ours.words.size()) throw std::length_error("that is too long to exchange");
    ours.size = mine.copy(ours.words.data(), mine.size());
    meet(poll);
    std::string answer(theirs.words.data(), theirs.size);
    meet(poll);
    return answer;
}

std::vector<std::vector<double>> Arena::compete(std::span<const Entrant> entrants, Seconds duration) {
    std::vector<std::vector<double>> times(entrants.size());
    std::vector<std::size_t> counts(entrants.size(), 1);
    const Seconds total = duration * static_cast<double>(entrants.size());
    const auto agreed = [&](std::size_t number, const Entrant& entrant) {
        const std::string theirs = exchange(std::to_string(number), entrant.poll);
        return leads() ? number : std::stoul(theirs);
    };
    Clock::time_point start = Clock::now();
    bool warm = false;
    for (std::size_t round = 1;; ++round) {
        for (std::size_t who = 0; who < entrants.size(); ++who) {
            const std::size_t count = agreed(counts[who], entrants[who]);
            const double seconds = seconds_for([&] { entrants[who].work(count); });
            meet(entrants[who].poll);
            const double once = seconds / static_cast<double>(count);
            counts[who] =
                std::clamp<std::size_t>(static_cast<std::size_t>(slice_time.count() / once), 1, 8 * count);
            if (warm) times[who].push_back(once);
        }
        const bool time_is_up =
            Clock::now() - start > (warm ? total : std::max<Seconds>(total, 50 * slice_time));
        const bool enough = warm ? time_is_up && times.front().size() >= fewest_rounds
                                 : round >= (time_is_up ? fewest_warm_up_rounds : most_warm_up_rounds);
        if (agreed(enough ? 1 : 0, entrants.back()) == 0) continue;
        if (std::exchange(warm, true)) return times;
        start = Clock::now();
    }
}

std::pair<double, double> median_pair(const std::vector<double>& ours, const std::vector<double>& theirs) {
    std::vector<std::size_t> slices(ours.size());
    std::iota(slices.begin(), slices.end(), 0);
    std::ranges::sort(slices, {}, [&](std::size_t slice) { return ours[slice] / theirs[slice]; });
    const std::size_t middle = slices.at(slices.size() / 2);
    return {ours[middle], theirs[middle]};
}

}  // namespace belay::bench
