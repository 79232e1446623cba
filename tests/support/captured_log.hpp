#pragma once

#include "support/checks.hpp"

#include <algorithm>
#include <string>
#include <vector>

namespace belay::test {

/// Takes the whole log, for as long as it exists.
class CapturedLog {
public:
    CapturedLog() {
        set_log_sink(
            [this](LogLevel level, std::string_view line) {
                lines_.push_back(std::string(to_string(level)).append(": ").append(line));
            },
            LogLevel::debug);
    }
    CapturedLog(const CapturedLog&) = delete;
    CapturedLog& operator=(const CapturedLog&) = delete;
    ~CapturedLog() { set_log_sink({}); }

    /// Of the lines that have all the `words`. Each starts with its level, as in "info: ".
    std::size_t count(const std::vector<std::string>& words = {}) const {
        return std::ranges::count_if(lines_, [&](const std::string& line) {
            return std::ranges::all_of(words, [&](const auto& word) { return line.find(word) != line.npos; });
        });
    }
    Check has_once(const std::vector<std::string>& words) const {
        return Check(count(words) == 1) << "the log is " << testing::PrintToString(lines_);
    }

private:
    std::vector<std::string> lines_;
};

}  // namespace belay::test
