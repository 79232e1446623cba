#pragma once

#include "support/units.hpp"

#include <cstdint>

namespace belay::cli {

/// One line on standard error, erased at the end. It prints nothing unless that is a terminal.
class ProgressBar {
public:
    /// With a total of zero, it only counts.
    explicit ProgressBar(std::uint64_t total_bytes, bool wanted = true);
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;
    ~ProgressBar();

    /// Cheap enough to call for every chunk.
    void show(std::uint64_t bytes_done);

private:
    std::uint64_t total_bytes_;
    bool on_terminal_;
    Clock::time_point start_ = Clock::now();
    Clock::time_point next_redraw_ = start_;
};

}  // namespace belay::cli
