#include "transfer/progress_bar.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace belay::cli {
namespace {

constexpr auto redraw_interval = std::chrono::milliseconds(100);
constexpr std::size_t bar_width = 24;

bool stderr_is_terminal() {
    const char* kind = std::getenv("TERM");
    return ::isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

/// Cut to the terminal's width, because a line that wraps cannot be redrawn.
void redraw(std::string line) {
    winsize window{};
    if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0) {
        line = line.substr(0, window.ws_col - 1U);
    }
    std::fputs(fmt::format("\r{}\x1b[K", line).c_str(), stderr);
}

}  // namespace

ProgressBar::ProgressBar(std::uint64_t total_bytes, bool wanted)
    : total_bytes_(total_bytes), on_terminal_(wanted && stderr_is_terminal()) {}

ProgressBar::~ProgressBar() {
    if (on_terminal_) redraw("");
}

void ProgressBar::show(std::uint64_t bytes_done) {
    const Clock::time_point now = Clock::now();
    if (!on_terminal_ || now < next_redraw_) return;
    next_redraw_ = now + redraw_interval;

    const auto done = static_cast<double>(bytes_done);
    const double rate = done / Seconds(now - start_).count();
    // A folder may outgrow its estimate.
    if (total_bytes_ == 0 || bytes_done > total_bytes_) {
        return redraw(fmt::format("{}  {}", format_size(bytes_done), format_bandwidth(rate)));
    }
    const double fraction = done / static_cast<double>(total_bytes_);
    const double seconds_left = static_cast<double>(total_bytes_ - bytes_done) / rate;
    const std::string bar(static_cast<std::size_t>(fraction * bar_width), '#');
    redraw(fmt::format("[{:.<{}}] {:3.0f}%  {} of {}  {}  {:.0f} s left", bar, bar_width, 100 * fraction,
                       format_size(bytes_done), format_size(total_bytes_), format_bandwidth(rate),
                       seconds_left));
}

}  // namespace belay::cli
