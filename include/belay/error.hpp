#pragma once

#include <belay/detail/export.hpp>

#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <system_error>
#include <type_traits>

namespace belay {

namespace detail {
struct EffectScope;
}  // namespace detail

/// Why something failed.
enum class Errc {
    cancelled = 1,      ///< This end used cancel(), a stop token, abort() or a destructor.
    timed_out,          ///< A timeout() or a deadline passed.
    closed,             ///< An orderly end, after everything sent before it was received.
    peer_lost,          ///< A crash, a reset or a partition.
    refused,            ///< Nobody listens there, the peer is full, or the address cannot be bound.
    unauthorized,       ///< The two ends do not hold the same secret.
    incompatible_peer,  ///< The peer is not Belay, or speaks another wire version.
    protocol_error,     ///< The peer broke the wire protocol.
    revoked,            ///< The lease has ended, or never existed.
    access_denied,      ///< The lease, or read-only memory, does not allow it.
    out_of_bounds,      ///< A range does not fit in its Buffer, region or Message.
    misaligned,         ///< An address does not suit the type, or an atomic.
    buffer_busy,        ///< Abandoned work may still touch the range.
    too_large,          ///< A size is over a limit, such as Options::max_message_size.
    queue_full,         ///< Too much is under way. Try again once some has finished.
    out_of_memory,      ///< Memory, locked memory, descriptors or a peer memory limit ran out.
    unsupported,        ///< The transport is unavailable, or cannot do this safely.
    invalid_argument,   ///< A mistake of the caller's, such as an empty handle.
    device_error,       ///< The device, its library or the system failed.
    task_failed,        ///< A task threw something other than an Exception; Error::raise() rethrows it.
};

/// In the category "belay". `cancelled`, `timed_out` and `invalid_argument` also equal their std::errc.
BELAY_API std::error_code make_error_code(Errc code) noexcept;

/// What a failed operation did.
enum class Effect {
    none,     ///< It did nothing, so it is safe to repeat.
    unknown,  ///< Any part of it may have happened, or may yet happen.
};

/// A failure: its code, its effect, and a message for people. Cheap to copy, and usable on any thread.
class BELAY_API Error {
public:
    /// No failure: its code() is false.
    Error() noexcept = default;
    /// A failure with no message beyond its code's. It does not allocate.
    explicit Error(Errc code, Effect effect = Effect::none) noexcept : code_(code), effect_(effect) {}
    /// A failure whose message ends with `cause`.
    Error(Errc code, std::string cause, Effect effect = Effect::none);
    /// The failure of a task that threw `exception`: with its code if it is an Exception, or `task_failed`.
    explicit Error(const std::exception_ptr& exception);

    /// Compare it with an Errc: `error.code() == Errc::timed_out`.
    std::error_code code() const noexcept { return make_error_code(code_); }
    /// Whether the operation may have done anything.
    Effect effect() const noexcept { return effect_; }
    /// The cause, the peer and, where there is one, the remedy.
    std::string message() const;

    /// What with_application_code() gave it, or else zero.
    std::uint32_t application_code() const noexcept { return application_code_; }
    /// Returns a copy that also has a code of your own, which RPC carries to the caller. It does not
    /// allocate.
    Error with_application_code(std::uint32_t code) const noexcept;
    /// Returns a copy with another effect. It does not allocate.
    Error with(Effect effect) const noexcept;
    /// Returns a copy with another code. It does not allocate.
    Error with(Errc code) const noexcept;

    /// Throws what the failed task threw, or else an Exception.
    [[noreturn]] void raise() const;

private:
    friend struct detail::EffectScope;
    struct Cause;
    enum class Scope : std::uint8_t { unstated, one_step, stated };

    Errc code_{};
    Effect effect_ = Effect::none;
    std::uint32_t application_code_ = 0;
    Scope scope_ = Scope::unstated;
    std::shared_ptr<const Cause> cause_;
};

/// Thrown by `co_await` and by calls that do not return an Operation.
class BELAY_API Exception : public std::system_error {
public:
    /// Its code() is that of `error`.
    explicit Exception(Error error);

    /// The failure, with its Effect.
    const Error& error() const noexcept { return error_; }
    /// Returns Error::message().
    const char* what() const noexcept override;

private:
    Error error_;
    std::shared_ptr<const std::string> message_;
};

namespace detail {

[[noreturn]] BELAY_API void raise(Errc code, const char* cause);

/// An Effect is about one step. Passed on as the failure of a task or a handler, it says nothing of what they
/// did before that step. An Error that the user made, or gave an Effect, is taken at its word.
struct EffectScope {
    static void mark_as_one_step(Error& error) noexcept { error.scope_ = Error::Scope::one_step; }
    static Error passed_on(const Error& error) noexcept {
        return error.scope_ == Error::Scope::one_step ? error.with(Effect::unknown) : error;
    }
};

}  // namespace detail

}  // namespace belay

/// Lets an Errc convert to, and compare with, a std::error_code.
template <>
struct std::is_error_code_enum<belay::Errc> : std::true_type {};
