#include "runtime/mailbox.hpp"

#include "base/failure.hpp"

#include <sched.h>
#include <sys/eventfd.h>

namespace belay::detail {

Mailbox::Mailbox() : event_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    if (!event_) system_failure(Errc::unsupported, "cannot make an event loop").raise();
}

bool Mailbox::post(PostedCall& call) noexcept {
    if (!is_open()) return false;  // A thread that keeps trying must not hold up close().
    // These are sequentially consistent, so either close() sees this poster or this poster sees `closed`.
    ++posters_;
    std::uintptr_t top = top_;
    while (top != closed) {
        call.next = top == armed ? nullptr : reinterpret_cast<PostedCall*>(top);
        if (top_.compare_exchange_weak(top, reinterpret_cast<std::uintptr_t>(&call))) break;
    }
    if (top == armed) signal();
    --posters_;
    return top != closed;
}

bool Mailbox::is_open() const noexcept { return !fork_guard_.inherited() && top_ != closed; }

void Mailbox::signal() const noexcept { eventfd_write(fd(), 1); }

void Mailbox::clear_signal() const noexcept {
    eventfd_t count = 0;
    eventfd_read(fd(), &count);
}

bool Mailbox::arm() noexcept {
    std::uintptr_t top = empty;
    return top_.compare_exchange_strong(top, armed) || top == armed;
}

void Mailbox::take(List<Runnable>& calls) noexcept {
    if (is_open()) replace_top(empty, calls);
}

void Mailbox::close(List<Runnable>& calls) noexcept {
    replace_top(closed, calls);
    while (posters_ != 0) sched_yield();
    event_ = {};
}

void Mailbox::replace_top(std::uintptr_t state, List<Runnable>& calls) noexcept {
    const std::uintptr_t top = top_.exchange(state);
    if (top <= closed) return;
    List<Runnable> newest_first;
    for (auto* call = reinterpret_cast<PostedCall*>(top); call != nullptr; call = call->next)
        newest_first.push_back(*call);
    while (!newest_first.empty()) calls.push_back(newest_first.back());
}

bool post(Mailbox& mailbox, PostedCall& call) noexcept { return mailbox.post(call); }

bool is_open(const Mailbox& mailbox) noexcept { return mailbox.is_open(); }

}  // namespace belay::detail
