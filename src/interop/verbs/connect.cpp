#include <belay/verbs/connect.hpp>
#include <belay/verbs/named_options.hpp>

#include "interop/verbs/raw_connection.hpp"

namespace belay::detail::verbs {

namespace {

/// Resolves a name and its route. If it was given private data, even of no bytes, it then connects.
class ConnectOperation final : public Outcome<api::Connection> {
public:
    using PrivateData = std::optional<std::vector<std::byte>>;

    static Operation<api::Connection> start(Worker& worker, std::string_view address, std::string_view from,
                                            PrivateData private_data) {
        auto operation = make_ref<ConnectOperation>(Internals::state(worker).get());
        try {
            Engine& engine = engine_for_raw_use(worker);
            const Address peer = parse_raw_address(address);
            if (peer.port == 0) raise(Errc::invalid_argument, "cannot connect to port 0");
            std::vector<SocketAddress> local;
            if (!from.empty()) local = resolve_numeric(std::string(from), 0);
            if (!from.empty() && local.empty())
                raise(Errc::invalid_argument, "\"{}\" is not a numeric host to leave by", from);
            operation->task_ = engine.spawn(operation->run(engine, peer, local, std::move(private_data)));
        } catch (const Exception& exception) {
            operation->fail(exception.error());
        }
        return submitted(std::move(operation));
    }

    using Outcome::Outcome;

private:
    void on_cancel(Errc why) noexcept override {
        task_ = {};
        fail(Error(why));
    }

    Task<> run(Engine& engine, Address peer, std::vector<SocketAddress> local, PrivateData private_data) {
        try {
            // Loading the libraries and opening the devices takes long the first time.
            Operation<void> loading = engine.errands.run([&engine] {
                make_cm_id(engine);
                verbs_module();
            });
            co_await loading;
            co_await engine.load_transport("verbs");
            const std::vector<SocketAddress> hosts = co_await engine.network->look_up(peer.host, peer.port);
            for (const SocketAddress& host : hosts) {
                const auto raw = make_ref<RawConnection>(engine);
                api::Connection connection = raw->handle();
                Result<void> result =
                    co_await raw->resolve(local.empty() ? nullptr : local.data(), host).result();
                if (result && private_data) result = co_await connection.connect(*private_data).result();
                if (result) co_return succeed(std::move(connection));
                const bool shut_down = result.error().code() == Errc::closed;
                if (shut_down || &host == &hosts.back()) co_return fail(result.error());
            }
        } catch (const Exception& exception) {
            fail(exception.error());
        }
    }

    Operation<void> task_;
};

}  // namespace

}  // namespace belay::detail::verbs

namespace belay::verbs {

Operation<Connection> resolve(Worker& worker, std::string_view address, std::string_view from) {
    return detail::verbs::ConnectOperation::start(worker, address, from, std::nullopt);
}

Operation<Connection> connect(Worker& worker, std::string_view address,
                              std::span<const std::byte> private_data) {
    return detail::verbs::ConnectOperation::start(worker, address, {},
                                                  std::vector(private_data.begin(), private_data.end()));
}

Connection open(Worker& worker) { return open(worker, detail::Internals::state(worker)->options().verbs); }

Connection open(Worker& worker, const VerbsOptions& options) {
    const VerbsOptions in_force = with_environment(options);
    const auto raw = detail::make_ref<detail::verbs::RawConnection>(detail::engine_for_raw_use(worker));
    Connection connection = raw->handle();
    raw->open(in_force);
    return connection;
}

}  // namespace belay::verbs
