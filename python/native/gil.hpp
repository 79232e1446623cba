#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <cstddef>

namespace belay::python {

namespace nb = nanobind;

/// Copying less than this is quicker than getting the GIL back from a thread that is busy.
constexpr std::size_t bytes_worth_releasing_the_gil = std::size_t{64} << 10;

/// Lets other Python threads run for as long as it exists.
class WithoutGil {
public:
    explicit WithoutGil(bool release = true) noexcept : thread_(release ? PyEval_SaveThread() : nullptr) {}
    WithoutGil(const WithoutGil&) = delete;
    WithoutGil& operator=(const WithoutGil&) = delete;
    ~WithoutGil() {
        if (thread_ == nullptr) return;
        try {
            PyEval_RestoreThread(thread_);
        } catch (...) {
            // Before 3.14, an interpreter that is exiting ends a daemon thread by unwinding it, which would
            // abort the process at the first noexcept frame. Later versions park the thread too.
            while (true) pause();
        }
    }

private:
    PyThreadState* thread_;
};

}  // namespace belay::python
