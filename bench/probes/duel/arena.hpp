// Two pinned processes that run the same program, and in which the entrants take turns in short slices.
//
// A host may move two virtual cores nearer and further apart, which changes latency fourfold between separate
// runs. Slices of a few milliseconds see the same placement.
#pragma once

#include "../probe.hpp"

#include <span>
#include <string>

namespace belay::bench {

struct Entrant {
    /// Does the work so many times. Both processes call it together.
    std::function<void(std::size_t)> work;
    /// Serves the other process while this one waits for it.
    std::function<void()> poll = [] {};
};

class Arena {
public:
    /// Runs `body` in this process, which leads, and in a child. Each has to end by calling leave().
    static void run(const std::function<void(Arena&)>& body);
    /// Ends both processes at once. Neither library has to be taken down while the other's peer is going.
    [[noreturn]] void leave() const;

    bool leads() const noexcept { return side_ == 0; }
    /// Returns once the other process has come as far.
    void meet(const std::function<void()>& poll = [] {});
    /// Returns what the other process passed.
    std::string exchange(std::string_view mine, const std::function<void()>& poll = [] {});

    /// Gives each entrant about `duration`, and returns the seconds that its work took once, in each slice.
    std::vector<std::vector<double>> compete(std::span<const Entrant> entrants, Seconds duration);

private:
    struct Board;
    Arena(Board& board, std::size_t side) noexcept : board_(board), side_(side) {}

    Board& board_;
    std::size_t side_;
};

/// Returns the two times of the slice whose ratio is the median.
std::pair<double, double> median_pair(const std::vector<double>& ours, const std::vector<double>& theirs);

}  // namespace belay::bench
