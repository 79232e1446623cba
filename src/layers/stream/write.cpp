#include "layers/stream/write.hpp"

namespace belay::detail {

void StreamWrite::add(Operation<void> send) {
    if (!send) {
        committed_ = true;
    } else if (ready()) {
        std::move(send).detach();
    } else {
        sends_.push_back(std::move(send));
    }
}

void StreamWrite::set_rest(Buffer rest) {
    host_.discard(rest_.release());
    if (rest) rest_.hold(std::move(rest), false);
    if (ready()) rest_.abandon();
}

void StreamWrite::finish_adding() {
    set_rest({});
    // Sends end in order, so it is enough to wait for the last.
    sends_.empty() ? succeed() : observe(sends_.back());
}

void StreamWrite::abort(const Error& error) noexcept {
    set_rest({});
    fail(error.with(begun() ? Effect::unknown : Effect::none));
    abandon();
}

void StreamWrite::on_ready() {
    for (Operation<void>& send : std::exchange(sends_, {})) {
        const Result<void> sent = std::move(send).take();
        if (!sent) return fail(committed_ ? sent.error().with(Effect::unknown) : sent.error());
        committed_ = true;
    }
    succeed();
}

void StreamWrite::on_cancel(Errc why) noexcept {
    stop_observing();
    if (!rest() && sends_.back().ready()) return on_ready();
    if (withdraw()) return fail(Error(why));
    fail(Error(why, Effect::unknown));
    abandon();
}

void StreamWrite::on_detach() noexcept {
    stop_observing();
    succeed();
    abandon();
}

bool StreamWrite::withdraw() noexcept {
    if (committed_) return false;
    sends_.front().cancel();
    const Result<void> first = std::move(sends_.front()).take();
    committed_ = first || first.error().effect() != Effect::none;
    if (committed_) return false;
    sends_.clear();
    set_rest({});
    return true;
}

void StreamWrite::abandon() noexcept {
    rest_.abandon();
    for (Operation<void>& send : std::exchange(sends_, {})) {
        committed_ = true;
        if (send) std::move(send).detach();
    }
}

}  // namespace belay::detail
