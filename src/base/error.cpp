#include <belay/error.hpp>

#include "base/descriptor.hpp"
#include "base/failure.hpp"

#include <sys/eventfd.h>
#include <sys/resource.h>

#include <vector>

namespace belay {

namespace {

constexpr std::string_view separator = ": ";

const char* describe(Errc code) {
    switch (code) {
        case Errc::cancelled: return "cancelled";
        case Errc::timed_out: return "timed out";
        case Errc::closed: return "connection closed";
        case Errc::peer_lost: return "peer lost";
        case Errc::refused: return "refused";
        case Errc::unauthorized: return "unauthorized";
        case Errc::incompatible_peer: return "incompatible peer";
        case Errc::protocol_error: return "protocol error";
        case Errc::revoked: return "lease revoked";
        case Errc::access_denied: return "access denied";
        case Errc::out_of_bounds: return "out of bounds";
        case Errc::misaligned: return "misaligned";
        case Errc::buffer_busy: return "buffer busy";
        case Errc::too_large: return "too large";
        case Errc::queue_full: return "queue full";
        case Errc::out_of_memory: return "out of memory";
        case Errc::unsupported: return "unsupported";
        case Errc::invalid_argument: return "invalid argument";
        case Errc::device_error: return "device error";
        case Errc::task_failed: return "task failed";
    }
    return code == Errc{} ? "no error" : "unknown error";
}

class Category final : public std::error_category {
public:
    const char* name() const noexcept override { return "belay"; }
    std::string message(int code) const override { return describe(static_cast<Errc>(code)); }

    std::error_condition default_error_condition(int code) const noexcept override {
        switch (static_cast<Errc>(code)) {
            case Errc::cancelled: return std::errc::operation_canceled;
            case Errc::timed_out: return std::errc::timed_out;
            case Errc::invalid_argument: return std::errc::invalid_argument;
            default: return {code, *this};
        }
    }
};

}  // namespace

std::error_code make_error_code(Errc code) noexcept {
    static const Category category;
    return {static_cast<int>(code), category};
}

struct Error::Cause {
    std::string text;
    std::exception_ptr exception;
};

Error::Error(Errc code, std::string cause, Effect effect)
    : code_(code), effect_(effect), cause_(std::make_shared<Cause>(Cause{std::move(cause), nullptr})) {}

Error::Error(const std::exception_ptr& exception) : code_(Errc::task_failed), effect_(Effect::unknown) {
    std::string text = "it threw something other than a std::exception";
    try {
        if (exception) std::rethrow_exception(exception);
    } catch (const Exception& thrown) {
        code_ = thrown.error().code_;
        effect_ = thrown.error().effect_;
        application_code_ = thrown.error().application_code_;
        scope_ = thrown.error().scope_;
        text = detail::cause_of(thrown.error());
    } catch (const std::exception& thrown) {
        text = thrown.what();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the text above stands.
    }
    cause_ = std::make_shared<Cause>(Cause{std::move(text), exception});
}

std::string Error::message() const {
    std::string text = describe(code_);
    if (cause_ && !cause_->text.empty()) text.append(separator).append(cause_->text);
    return text;
}

Error Error::with(Effect effect) const noexcept {
    Error changed = *this;
    changed.effect_ = effect;
    changed.scope_ = Scope::stated;
    return changed;
}

Error Error::with_application_code(std::uint32_t code) const noexcept {
    Error changed = *this;
    changed.application_code_ = code;
    return changed;
}

Error Error::with(Errc code) const noexcept {
    Error changed = *this;
    changed.code_ = code;
    return changed;
}

void Error::raise() const {
    if (cause_ && cause_->exception) std::rethrow_exception(cause_->exception);
    Error thrown = *this;
    if (scope_ == Scope::unstated) thrown.scope_ = Scope::one_step;
    throw Exception(std::move(thrown));
}

Exception::Exception(Error error)
    : std::system_error(error.code()),
      error_(std::move(error)),
      message_(std::make_shared<std::string>(error_.message())) {}

const char* Exception::what() const noexcept { return message_ ? message_->c_str() : ""; }

namespace detail {

void raise(Errc code, const char* cause) { Error(code, cause).raise(); }

Error system_failure(Errc code, std::string_view action, int number) {
    const std::string reason = std::generic_category().message(number);
    if (number == EMFILE) {
        rlimit limit{};
        getrlimit(RLIMIT_NOFILE, &limit);
        return failure(Errc::out_of_memory, "{}: {} (the limit is {}; raise it with `ulimit -n`)", action,
                       reason, limit.rlim_cur);
    }
    const bool exhausted = number == ENOMEM || number == ENFILE || number == ENOBUFS;
    return failure(exhausted ? Errc::out_of_memory : code, "{}: {}", action, reason);
}

Error pinning_failure(std::string_view action, int number) {
    if (number == EFAULT || number == EOPNOTSUPP) {
        return failure(Errc::unsupported,
                       "{}: the kernel will not pin such memory, as with a file that is mapped for writing",
                       action);
    }
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if ((number != ENOMEM && number != EPERM) || limit.rlim_cur == RLIM_INFINITY)
        return system_failure(Errc::device_error, action, number);
    return failure(Errc::out_of_memory,
                   "{}: the locked-memory limit (RLIMIT_MEMLOCK) is {} bytes; raise it with "
                   "`ulimit -l`, with memlock in /etc/security/limits.conf, or with systemd's LimitMEMLOCK",
                   action, limit.rlim_cur);
}

void require_spare_descriptors(std::size_t count, std::string_view action) {
    std::vector<Descriptor> taken(count);
    for (Descriptor& descriptor : taken) {
        descriptor = Descriptor(eventfd(0, EFD_CLOEXEC));
        if (!descriptor) system_failure(Errc::unsupported, action).raise();
    }
}

std::string cause_of(const Error& error) {
    const std::string message = error.message();
    const std::size_t end = message.find(separator);
    return end == std::string::npos ? std::string() : message.substr(end + separator.size());
}

}  // namespace detail

}  // namespace belay
