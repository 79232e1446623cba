#pragma once

#include "transfer/protocol.hpp"

#include <belay/belay.hpp>

#include <functional>
#include <optional>
#include <string_view>

namespace belay::cli {

/// The value of --timeout, if it was given.
using Patience = std::optional<Duration>;

template <class T>
Operation<T> limited_by(Patience patience, Operation<T> operation) {
    if (!patience) return operation;
    return std::move(operation).timeout(*patience);
}

/// The other end of a transfer. Every wait during one goes through here, so that --timeout bounds it.
class Peer {
public:
    /// `title` is "sender" or "receiver".
    Peer(Worker& worker, Connection connection, std::string_view title, Patience patience)
        : worker_(worker), connection_(std::move(connection)), title_(title), patience_(patience) {}

    Worker& worker() const noexcept { return worker_; }
    Connection& connection() noexcept { return connection_; }
    std::string_view title() const noexcept { return title_; }

    /// Awaits something that only the peer can hold up.
    template <class T>
    Task<T> wait_for(Operation<T> operation) {
        operation = limited_by(patience_, std::move(operation));
        Result<T> result = co_await operation.result();
        if (!result && result.error().code() == Errc::timed_out) throw_stalled();
        co_return std::move(result).value();
    }
    /// The next message, which must be `step`.
    Task<Message> expect(Step step);

    /// Runs `call`, which another program may hold up through `stream`, and gives up if the peer fails.
    Task<> wait_for_stream(std::string_view stream, std::function<void()> call);

private:
    [[noreturn]] void throw_stalled() const;

    Worker& worker_;
    Connection connection_;
    std::string_view title_;
    Patience patience_;
};

}  // namespace belay::cli
