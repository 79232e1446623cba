#include "layers/rpc/dialler.hpp"

#include "base/failure.hpp"
#include "layers/rpc/caller.hpp"

namespace belay::detail::rpc {

Dialler::Dialler(Engine& engine, std::string address, const ChannelOptions& options)
    : options(options), engine_(&engine), address_(std::move(address)) {
    if (options.max_attempts == 0)
        raise(Errc::invalid_argument, "ChannelOptions::max_attempts must be at least 1");
    if (options.first_backoff <= Duration::zero() || options.longest_backoff < options.first_backoff) {
        raise(Errc::invalid_argument,
              "ChannelOptions::first_backoff must be more than zero, and at most longest_backoff");
    }
}

bool Dialler::connected() const noexcept {
    return client_ && !static_cast<const Caller&>(*Internals::state(client_)).ended();
}

Operation<void> Dialler::connect() {
    Operation<void> attempt = waiting_.wait(*engine_);
    if (pause_.deadline() == never) dial();
    return attempt;
}

void Dialler::dial() {
    if (connecting_ || !waiting_.awaited()) return;
    connecting_ = engine_->connect(address_, options.greeting);
    observe(connecting_);
}

void Dialler::on_ready() {
    const Ref<Dialler> alive(this);
    Result<Connection> connection = std::move(connecting_).take();
    if (!connection) {
        engine_->start_after(pause_, backoff(++failures_));
        return waiting_.fail(connection.error().with(Effect::none));
    }
    failures_ = 0;
    client_ = Client(std::move(*connection), options.client);
    waiting_.succeed();
}

Duration Dialler::backoff(std::size_t failures) const {
    Duration pause = options.first_backoff;
    for (; failures > 1 && pause < options.longest_backoff; --failures)
        pause += std::min(pause, options.longest_backoff - pause);
    std::uint8_t chance = 0;
    engine_->fill_random(std::as_writable_bytes(std::span(&chance, 1)));
    return pause - (pause / 512 * chance);
}

}  // namespace belay::detail::rpc
