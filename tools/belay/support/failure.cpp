#include "support/failure.hpp"

#include "support/interrupt.hpp"

#include <belay/error.hpp>

#include <fmt/core.h>

#include <cerrno>
#include <system_error>

namespace belay::cli {
namespace {

ExitCode exit_code_for(const Error& error) {
    switch (static_cast<Errc>(error.code().value())) {
        case Errc::invalid_argument: return ExitCode::usage;
        case Errc::refused:
        case Errc::timed_out:
        case Errc::unauthorized:
        case Errc::incompatible_peer:
        case Errc::unsupported: return ExitCode::no_connection;
        case Errc::closed:
        case Errc::peer_lost:
        case Errc::protocol_error:
        case Errc::revoked: return ExitCode::peer;
        default: return ExitCode::other;
    }
}

}  // namespace

void throw_errno(ExitCode code, std::string_view action, std::string_view subject) {
    const std::string reason = std::generic_category().message(errno);
    throw Failure(code, fmt::format("cannot {} {}: {}", action, subject, reason));
}

Failure current_failure() {
    try {
        throw_if_interrupted();  // whatever else went wrong then is a consequence
        throw;
    } catch (const Failure& failure) {
        return failure;
    } catch (const Exception& exception) {
        return {exit_code_for(exception.error()), exception.error().message()};
    } catch (const std::exception& exception) {
        return {ExitCode::other, exception.what()};
    }
}

}  // namespace belay::cli
