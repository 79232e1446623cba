#include "base/failure.hpp"
#include "base/log.hpp"
#include "connection/session.hpp"
#include "handshake/handshake.hpp"

namespace belay::detail {

namespace {

/// A connection that nobody ends up taking is withdrawn, so that the server's user never sees it either.
class Connect final : public Outcome<Connection> {
public:
    explicit Connect(Engine& engine) noexcept : Outcome(&engine), engine_(engine) {}

    void start(Address address) { task_ = engine_.spawn(run(std::move(address))); }

private:
    ~Connect() override {
        if (const Connection* connection = untaken()) Session::of(*connection)->begin_close(true);
    }
    void on_cancel(Errc why) noexcept override {
        task_ = {};
        fail(Error(why));
    }

    Task<> run(Address address) {
        Error error;
        try {
            if (address.port == 0) raise(Errc::invalid_argument, "cannot connect to port 0");
            if (!address.transport.empty()) engine_.transports.get(address.transport);
            const std::vector<SocketAddress> hosts =
                co_await engine_.network->look_up(address.host, address.port);
            for (const SocketAddress& host : hosts) {
                Operation<void> attempt = engine_.spawn(try_host(host, address));
                const Result<void> result =
                    co_await std::move(attempt).timeout(engine_.options().handshake_timeout).result();
                if (result) co_return;
                error = explained(result.error(), host);
                if (reached_) break;
            }
        } catch (const Exception& exception) {
            error = exception.error();
        }
        log(LogLevel::warning, "could not connect to {}, port {}: {}", address.host, address.port,
            error.message());
        fail(error.with(Effect::none));
    }

    // This succeeds in the same step that makes the connection, so a cancel cannot come in between.
    Task<> try_host(SocketAddress host, Address address) {
        std::unique_ptr<Stream> stream = co_await engine_.network->connect(host);
        reached_ = true;
        Handshake handshake(engine_, std::move(stream), std::move(address));
        Connection connection = co_await handshake.run_as_client();
        succeed(std::move(connection));
    }

    Error explained(const Error& error, const SocketAddress& host) const {
        if (error.code() != Errc::timed_out) return error;
        return failure(
            Errc::timed_out, "{} {} within the Options::handshake_timeout of {} ms", host.to_string(),
            reached_ ? "is not Belay, or is stalled: it did not finish the handshake" : "did not answer",
            engine_.options().handshake_timeout / std::chrono::milliseconds(1));
    }

    Engine& engine_;
    bool reached_ = false;
    Operation<void> task_;
};

}  // namespace

Operation<Connection> Engine::connect(std::string_view address) {
    auto state = make_ref<Connect>(*this);
    try {
        state->start(parse(address));
    } catch (const Exception& exception) {
        state->fail(exception.error());
    }
    return submitted(std::move(state));
}

}  // namespace belay::detail
