#pragma once

#include <belay/detail/ref.hpp>

#include "base/descriptor.hpp"
#include "runtime/timer.hpp"

#include <sys/epoll.h>

#include <array>
#include <cstdint>
#include <functional>
#include <span>

namespace belay::detail {

class Reactor;

/// Calls back, with epoll's event bits, for as long as a descriptor is ready.
/// Stop it before the descriptor is closed.
class BELAY_API Watch : Immovable {
public:
    explicit Watch(std::function<void(std::uint32_t)> on_ready) noexcept : on_ready_(std::move(on_ready)) {}
    ~Watch() { stop(); }

    /// Throws if the system has no room for it.
    void start(Reactor& reactor, int fd, std::uint32_t events);
    void change(std::uint32_t events) noexcept;
    void stop() noexcept;

private:
    friend class Reactor;

    std::function<void(std::uint32_t)> on_ready_;
    Reactor* reactor_ = nullptr;
    int fd_ = -1;
    std::uint32_t events_ = 0;
};

/// An epoll instance, with a timerfd for the next deadline.
class Reactor : Immovable {
public:
    Reactor();

    int fd() const noexcept { return epoll_.get(); }
    /// Calls the watches that are ready, and returns how many there were.
    [[gnu::noinline]] std::size_t dispatch(bool wait);
    /// Makes fd() readable no later than `deadline`.
    void wake_by(TimePoint deadline) noexcept;
    /// Closes the descriptors. Handles may keep the object itself alive for longer.
    void close() noexcept;

private:
    friend class Watch;

    Descriptor epoll_;
    Descriptor alarm_;
    Watch alarm_watch_;
    TimePoint alarm_time_ = never;
    std::array<epoll_event, 64> events_{};
    std::span<epoll_event> dispatching_;
};

}  // namespace belay::detail
