#include "support/failure.hpp"

#include "support/interrupt.hpp"

#include <belay/error.hpp>

#include <fmt/core.h>

#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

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

/// The library speaks of its Options, which mean nothing to the command's user.
std::string explanation_of(const Error& error) {
    if (error.code() != Errc::unauthorized) return error.message();
    std::string message = error.message();
    for (const auto& [theirs, ours] : {std::pair{"an Options::", "a "}, std::pair{"Options::", ""}}) {
        if (const std::size_t start = message.find(theirs); start != std::string::npos) {
            message.replace(start, std::strlen(theirs), ours);
        }
    }
    return message + "; give both ends the same BELAY_SECRET or --secret-file";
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
        return {exit_code_for(exception.error()), explanation_of(exception.error())};
    } catch (const std::exception& exception) {
        return {ExitCode::other, exception.what()};
    }
}

}  // namespace belay::cli
