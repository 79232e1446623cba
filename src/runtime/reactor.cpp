#include "runtime/reactor.hpp"

#include "base/failure.hpp"

#include <sys/timerfd.h>
#include <unistd.h>

namespace belay::detail {

void Watch::start(Reactor& reactor, int fd, std::uint32_t events) {
    stop();
    epoll_event event{.events = events, .data = {.ptr = this}};
    if (epoll_ctl(reactor.fd(), EPOLL_CTL_ADD, fd, &event) != 0)
        system_failure(Errc::out_of_memory, "cannot watch a descriptor").raise();
    reactor_ = &reactor;
    fd_ = fd;
    events_ = events;
}

void Watch::change(std::uint32_t events) noexcept {
    if (reactor_ == nullptr || events == events_) return;
    epoll_event event{.events = events, .data = {.ptr = this}};
    epoll_ctl(reactor_->fd(), EPOLL_CTL_MOD, fd_, &event);
    events_ = events;
}

void Watch::stop() noexcept {
    if (reactor_ == nullptr) return;
    epoll_ctl(reactor_->fd(), EPOLL_CTL_DEL, fd_, nullptr);
    for (epoll_event& event : reactor_->dispatching_) {
        if (event.data.ptr == this) event.data.ptr = nullptr;
    }
    reactor_ = nullptr;
}

Reactor::Reactor()
    : epoll_(epoll_create1(EPOLL_CLOEXEC)),
      alarm_(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)),
      alarm_watch_([this](std::uint32_t) {
          std::uint64_t expirations = 0;
          if (read(alarm_.get(), &expirations, sizeof expirations) > 0) alarm_time_ = never;
      }) {
    if (!epoll_ || !alarm_) system_failure(Errc::unsupported, "cannot make an event loop").raise();
    alarm_watch_.start(*this, alarm_.get(), EPOLLIN);
}

std::size_t Reactor::dispatch(bool wait) {
    const int count = epoll_wait(fd(), events_.data(), static_cast<int>(events_.size()), wait ? -1 : 0);
    if (count <= 0) return 0;
    dispatching_ = std::span(events_).first(static_cast<std::size_t>(count));
    for (const epoll_event& event : dispatching_) {
        if (auto* watch = static_cast<Watch*>(event.data.ptr)) watch->on_ready_(event.events);
    }
    return std::exchange(dispatching_, {}).size();
}

void Reactor::wake_by(TimePoint deadline) noexcept {
    // An alarm that is too early costs one spurious wake-up; resetting it would cost a call per sleep.
    if (deadline >= alarm_time_) return;
    const auto seconds = std::chrono::floor<std::chrono::seconds>(deadline.time_since_epoch());
    const Duration rest = deadline.time_since_epoch() - seconds;
    const itimerspec setting{.it_interval = {}, .it_value = {seconds.count(), rest.count()}};
    timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
    alarm_time_ = deadline;
}

void Reactor::close() noexcept {
    alarm_watch_.stop();
    alarm_ = {};
    epoll_ = {};
}

}  // namespace belay::detail
