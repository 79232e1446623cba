#include "connection/context.hpp"

#include "base/failure.hpp"
#include "base/log.hpp"

#include <algorithm>

namespace belay::detail {

Context::Context(Host& host, Link& link, ConnectionInfo info, std::uint64_t abilities)
    : pump_job_([this] { pump(); }),
      host_(&host),
      info_(std::move(info)),
      label_(failure(Errc::closed, "peer {} over {}", info_.peer, info_.transport)),
      max_queued_(host.options().max_queued_operations),
      account(host.peer_memory()),
      outbox(link, abilities),
      replies(*this) {}

void Context::enter(ConnectionState state, const Error& error) noexcept {
    if (open()) end_error_ = error;
    state_ = state;
    max_queued_ = 0;
}

Error Context::error(Errc code, std::string_view cause) const {
    return failure(code, "{} ({})", cause, cause_of(label_));
}

void Context::count(std::uint64_t Counters::* counter) noexcept {
    ++(counters.*counter);
    if (state_ == ConnectionState::ended) host_->count_late(counter);
}

void Context::on_limit(std::string_view option) {
    if (std::ranges::find(limits_reached_, option) != limits_reached_.end()) return;
    limits_reached_.push_back(option);
    log(LogLevel::warning, "reached {} ({})", option, cause_of(label_));
}

const Error& Context::why_refused() {
    if (!open()) return end_error_;
    if (!queue_full_error_) {
        on_limit("Options::max_queued_operations");
        queue_full_error_ =
            error(Errc::queue_full, fmt::format("{} operations are unfinished; await some, or "
                                                "raise Options::max_queued_operations",
                                                max_queued_));
    }
    return *queue_full_error_;
}

void Context::give_up(Work& work, const Error& error) noexcept {
    if (work.detached()) close_error_ = error.with(Errc::out_of_memory).with(Effect::unknown);
    work.fail(error);
}

Stager& Context::stager() {
    if (!stager_) stager_ = std::make_unique<Stager>(*this);
    return *stager_;
}

void Context::pump_soon() noexcept {
    if (state_ < ConnectionState::quiescing) host_->schedule(pump_job_);
}

}  // namespace belay::detail
