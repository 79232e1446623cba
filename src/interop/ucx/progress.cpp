#include "interop/ucx/progress.hpp"

#include "base/failure.hpp"
#include "base/leak.hpp"
#include "base/module.hpp"

namespace belay::detail::ucx {

namespace {

constexpr int most_rounds_to_stop = 1000;

UcpEntry* load_entry() try {
    return reinterpret_cast<UcpEntry*>(load_module("ucx", "_api"));
} catch (const Exception& exception) {
    if (exception.error().code() != Errc::unsupported) throw;
    raise(Errc::unsupported, "{}; it needs UCX, and a Belay that was built with its headers (Debian: {})",
          cause_of(exception.error()), "libucx-dev");
}

std::unique_ptr<Ucp> open_ucp(const UcxOptions& options, WorkerEvents& events) {
    static UcpEntry* const entry = load_entry();
    return std::unique_ptr<Ucp>(entry(options, events));
}

}  // namespace

Progress::Progress(Engine& engine, const UcxOptions& options, WorkerEvents& events)
    : engine_(&engine), ucp_(open_ucp(options, events)), watch_([this](std::uint32_t) {
          watch_.change(0);  // The descriptor stays readable until UCX is armed again.
          engine_->wake(*this);
      }) {
    watch_.start(engine.reactor(), ucp_->fd(), 0);
    engine.wake(*this);
}

std::size_t Progress::poll() {
    std::size_t work = ucp_->progress();
    // UCX has no callback for a tagged message that no receive was posted for.
    for (; const std::optional<ProbedMessage> message = ucp_->probe(); ++work) on_tagged_message(*message);
    if (work != 0) backoff_ = {};
    return work;
}

bool Progress::arm() {
    // On some devices, arming ignores completions that are queued already.
    if (!ucp_->arm() || poll() != 0) return false;
    watch_.change(EPOLLIN);
    // Work that waits for UCX's own wire-up goes on from callbacks that no descriptor announces.
    if (!requests_.empty()) engine_->start_after(recheck_, backoff_.next());
    return true;
}

bool Progress::stop() noexcept {
    while (!resources_.empty()) resources_.front().give_back();
    // UCX cleans up after an endpoint in its progress, and leaks what is unfinished when its worker goes.
    for (int round = 0; round < most_rounds_to_stop && (poll() != 0 || !requests_.empty()); ++round) {
    }
    watch_.stop();
    recheck_.stop();
    Poller::unlink();
    for (const Request& request : requests_) {
        if (!request.pins_worker()) continue;
        leak();
        return false;
    }
    ucp_.reset();
    const Error error = closed_error();
    while (!requests_.empty()) requests_.front().on_complete(&error);
    return true;
}

void Progress::leak() noexcept {
    log(LogLevel::warning,
        "leaking a UCX worker and its buffers, as an endpoint without error handling has unfinished work");
    leak_on_purpose(ucp_.release());
    leak_on_purpose(this);
    retain();
    for (Request& request : requests_) request.on_leaked();
}

}  // namespace belay::detail::ucx
