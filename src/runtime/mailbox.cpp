#include "runtime/mailbox.hpp"

#include <belay/promise.hpp>

#include "base/failure.hpp"

#include <sys/eventfd.h>

namespace belay::detail {

Mailbox::Mailbox() : bell_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    if (!bell_) system_failure(Errc::unsupported, "cannot make an event loop").raise();
}

bool Mailbox::post(std::unique_ptr<Letter> letter) {
    if (fork_guard_.inherited()) return false;
    const std::lock_guard lock(mutex_);
    if (!bell_) return false;
    letters_.push_back(std::move(letter));
    if (letters_.size() == 1) ring();
    return true;
}

bool Mailbox::is_open() {
    if (fork_guard_.inherited()) return false;
    const std::lock_guard lock(mutex_);
    return static_cast<bool>(bell_);
}

void Mailbox::ring() const noexcept { eventfd_write(bell_.get(), 1); }

bool Mailbox::has_letters() noexcept {
    const std::lock_guard lock(mutex_);
    return !letters_.empty();
}

Mailbox::Letters Mailbox::collect() {
    eventfd_t rings = 0;
    eventfd_read(bell_.get(), &rings);
    const std::lock_guard lock(mutex_);
    return std::exchange(letters_, {});
}

Mailbox::Letters Mailbox::close() {
    const std::lock_guard lock(mutex_);
    bell_ = {};
    return std::exchange(letters_, {});
}

bool post(Mailbox& mailbox, std::unique_ptr<Letter> letter) { return mailbox.post(std::move(letter)); }

bool is_open(Mailbox& mailbox) { return mailbox.is_open(); }

}  // namespace belay::detail
