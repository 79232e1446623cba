#include "interop/fabric/courier.hpp"

#include <belay/detail/awaiter.hpp>

namespace belay::fabric::detail {

namespace {
thread_local constinit int collector_calls = 0;
}  // namespace

Collecting::Collecting() noexcept { ++collector_calls; }

Collecting::~Collecting() { --collector_calls; }

bool Collecting::here() noexcept { return collector_calls > 0; }

void Courier::start() {
    thread_.start("belay-deliver", [self = shared_from_this()] {
        for (;;) {
            std::vector<std::unique_ptr<Errand>> errands = self->errands_.take();
            if (errands.empty()) return;
            self->run(errands);
        }
    });
}

bool Courier::send(std::unique_ptr<Errand> errand) {
    if (errands_.push(errand)) return true;
    // A callback that submits again whenever it is refused would overflow the stack.
    const belay::detail::InlineCall call;
    if (belay::detail::InlineCall::too_deep()) return false;
    run({&errand, 1});
    return true;
}

void Courier::run(std::span<std::unique_ptr<Errand>> errands) noexcept {
    for (const std::unique_ptr<Errand>& errand : errands) {
        // First, so that a callback has room to submit the next transfer.
        errand->claimant->drop_claim();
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
