#pragma once

#include <algorithm>

namespace belay::detail {

/// Keeps a spinning loop from looking for an answer in shared memory before that is likely to be there.
///
/// The peer takes the answer's cache line while it is still working. A look takes the line back, so that it
/// has to cross twice more. The pause is tuned so that about one first look in four is too early. It is never
/// longer than a few hundred nanoseconds, and work from any source shortens it.
class AnswerPause {
public:
    void request() noexcept { requested_ = true; }
    void cancel() noexcept { requested_ = false; }

    /// It is not, once first looks have kept finding work.
    bool is_worth_taking() const noexcept { return length_ >= units_per_step; }

    /// Calls `find_work`, after the pause if one was requested.
    template <class FindWork>
    void look(FindWork find_work) {
        if (!requested_) return static_cast<void>(find_work());
        requested_ = false;
        for (int step = length_ / units_per_step; step > 0; --step) finish_earlier_instructions();
        length_ = find_work() ? std::max(length_ - 1, 0) : std::min(length_ + 3, longest);
    }

private:
    static constexpr int units_per_step = 8;
    static constexpr int longest = 64 * units_per_step;

    // It takes a few nanoseconds. In a plain loop, the processor would run ahead and look anyway.
    static void finish_earlier_instructions() noexcept {
#if defined(__x86_64__)
        __builtin_ia32_lfence();
#elif defined(__aarch64__)
        asm volatile("isb");
#endif
    }

    int length_ = 0;
    bool requested_ = false;
};

}  // namespace belay::detail
