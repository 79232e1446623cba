#include "transfer/peer.hpp"

#include "support/blocking_call.hpp"
#include "support/failure.hpp"
#include "support/units.hpp"

#include <fmt/core.h>

namespace belay::cli {
namespace {

std::string no_progress(std::string_view culprit, Duration patience) {
    return fmt::format("{} made no progress within the --timeout of {}", culprit, format_time(patience));
}

}  // namespace

Task<Message> Peer::expect(Step step) {
    for (;;) {
        Message message = co_await wait_for(connection_.receive());
        throw_if_failure(message);
        if (Step{message.tag()} == step) co_return message;
        if (Step{message.tag()} != Step::busy) {
            throw Failure(ExitCode::peer,
                          fmt::format("the peer at {} does not speak this file transfer protocol",
                                      connection_.info().peer));
        }
    }
}

Task<> Peer::wait_for_stream(std::string_view stream, std::function<void()> call) {
    BlockingCall blocking(worker_, std::move(call));
    Operation<void> outcome = limited_by(patience_, blocking.outcome());
    Operation<Message> failure = connection_.receive(TagFilter{static_cast<std::uint64_t>(Step::failed)});
    co_await first_of(outcome, failure);
    if (!outcome.ready()) throw_if_failure(std::move(failure).take().value());

    const Result<void> result = std::move(outcome).take();
    if (!result && result.error().code() == Errc::timed_out) {
        throw Failure(ExitCode::file, no_progress(stream, *patience_));
    }
    result.value();
}

void Peer::throw_stalled() const {
    throw Failure(ExitCode::peer, no_progress(fmt::format("the {}", title_), patience_.value()));
}

}  // namespace belay::cli
