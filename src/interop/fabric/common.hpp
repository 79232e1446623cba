// What every part of the transfer service uses.
#pragma once

#include <belay/detail/ref.hpp>
#include <belay/duration.hpp>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "runtime/timer.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace belay::fabric::detail {

using belay::detail::after;
using belay::detail::Clock;
using belay::detail::ConstBytes;
using belay::detail::failure;
using belay::detail::never;
using belay::detail::Pinned;
using belay::detail::raise;
using belay::detail::system_failure;
using belay::detail::TimePoint;

/// Like `wait_for`, which overflows for long limits.
template <class Predicate>
bool wait_at_most(Duration limit, std::condition_variable& change, std::unique_lock<std::mutex>& lock,
                  Predicate done) {
    return change.wait_until(lock, after(Clock::now(), limit), done);
}

inline Error service_stopped() { return {Errc::closed, "the service has stopped"}; }

}  // namespace belay::fabric::detail
