#include "fabric/courier.hpp"

#include <belay/detail/awaiter.hpp>

namespace belay::fabric::detail {

void Courier::start() {
    thread_.start("belay-deliver", [self = shared_from_this()] {
        for (;;) {
            std::vector<std::unique_ptr<Errand>> errands = self->errands_.take();
            if (errands.empty()) return;
            self->run(errands);
        }
    });
}

void Courier::send(std::unique_ptr<Errand> errand) {
    if (errands_.push(errand)) return;
    // A callback that submits again whenever it is refused would overflow the stack.
    const belay::detail::InlineCall call;
    if (!belay::detail::InlineCall::too_deep()) run({&errand, 1});
}

void Courier::run(std::span<std::unique_ptr<Errand>> errands) noexcept {
    for (const std::unique_ptr<Errand>& errand : errands) {
        try {
            errand->run();
        } catch (...) {
            report_current_exception();
        }
    }
    for (const std::unique_ptr<Errand>& errand : errands) errand->flush(*this);
}

void Courier::report_current_exception() noexcept {
    try {
        if (on_exception_) on_exception_(std::current_exception());
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell.
    }
}

void report_current_exception(Courier& courier) noexcept { courier.report_current_exception(); }

}  // namespace belay::fabric::detail
