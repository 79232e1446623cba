#pragma once

#include <belay/detail/export.hpp>

#include <exception>
#include <memory>
#include <string>
#include <system_error>
#include <type_traits>

namespace belay {

/// Why something failed.
enum class Errc {
    cancelled = 1,
    timed_out,
    closed,             ///< An orderly end, after everything sent before it was received.
    peer_lost,          ///< A crash, a reset or a partition.
    refused,            ///< Nobody listens there, the peer is full, or the address cannot be bound.
    unauthorized,       ///< The two ends do not hold the same secret.
    incompatible_peer,  ///< The peer is not Belay, or speaks another wire version.
    protocol_error,     ///< The peer broke the wire protocol.
    revoked,            ///< The lease has ended, or never existed.
    access_denied,
    out_of_bounds,
    misaligned,
    buffer_busy,  ///< Abandoned work may still touch the range.
    too_large,
    queue_full,
    out_of_memory,
    unsupported,
    invalid_argument,
    device_error,
    task_failed,  ///< A task threw something other than an Exception; Error::raise() rethrows it.
};

BELAY_API std::error_code make_error_code(Errc code) noexcept;

/// What a failed operation did.
enum class Effect {
    none,     ///< Nothing: it is safe to repeat.
    unknown,  ///< Any part of it may have happened, or may yet happen.
};

/// A failure: its code, its effect, and a message for people. Cheap to copy, and usable on any thread.
class BELAY_API Error {
public:
    Error() noexcept = default;
    explicit Error(Errc code, Effect effect = Effect::none) noexcept : code_(code), effect_(effect) {}
    Error(Errc code, std::string cause, Effect effect = Effect::none);
    /// The failure of a task that threw `exception`.
    explicit Error(const std::exception_ptr& exception);

    std::error_code code() const noexcept { return make_error_code(code_); }
    Effect effect() const noexcept { return effect_; }
    /// The cause, the peer and, where there is one, the remedy.
    std::string message() const;

    /// The same cause with another effect, or under another code. Neither allocates.
    Error with(Effect effect) const noexcept;
    Error with(Errc code) const noexcept;

    /// Throws what the failed task threw, or else an Exception.
    [[noreturn]] void raise() const;

private:
    struct Cause;

    Errc code_{};
    Effect effect_ = Effect::none;
    std::shared_ptr<const Cause> cause_;
};

/// Thrown by `co_await` and by calls that do not return an Operation.
class BELAY_API Exception : public std::system_error {
public:
    explicit Exception(Error error);

    const Error& error() const noexcept { return error_; }
    const char* what() const noexcept override;

private:
    Error error_;
    std::shared_ptr<const std::string> message_;
};

namespace detail {
[[noreturn]] BELAY_API void raise(Errc code, const char* cause);
}  // namespace detail

}  // namespace belay

template <>
struct std::is_error_code_enum<belay::Errc> : std::true_type {};
