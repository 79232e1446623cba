#include <belay/verbs/connect.hpp>

#include "interop/verbs/raw_connection.hpp"
#include "worker/options.hpp"

namespace belay::detail::verbs {

namespace {

/// Resolves a name and its route. If it was given private data, even of no bytes, it then connects.
class ConnectOperation final : public Outcome<api::Connection> {
public:
    using PrivateData = std::optional<std::vector<std::byte>>;

    static Operation<api::Connection> start(Worker& worker, std::string_view address, std::string_view from,
                                            PrivateData private_data) {
        Engine& engine = *Internals::state(worker);
        auto operation = make_ref<ConnectOperation>(engine, std::move(private_data));
        try {
            engine_for_raw_use(worker);
            operation->prepare(address, from);
            operation->task_ = engine.spawn(operation->run());
        } catch (const Exception& exception) {
            operation->fail(exception.error());
        }
        return submitted(std::move(operation));
    }

    ConnectOperation(Engine& engine, PrivateData private_data) noexcept
        : Outcome(&engine), engine_(engine), private_data_(std::move(private_data)) {}

private:
    void on_cancel(Errc why) noexcept override {
        task_ = {};
        fail(Error(why));
    }

    void prepare(std::string_view address, std::string_view from) {
        address_ = parse_raw_address(address);
        if (address_.port == 0) raise(Errc::invalid_argument, "cannot connect to port 0");
        if (from.empty()) return;
        local_ = resolve_numeric(std::string(from), 0);
        if (local_.empty())
            failure(Errc::invalid_argument, "\"{}\" is not a numeric host to leave by", from).raise();
    }

    Task<> run() {
        try {
            const std::vector<SocketAddress> hosts =
                co_await engine_.network->look_up(address_.host, address_.port);
            for (const SocketAddress& host : hosts) {
                const Ref<RawConnection> raw = RawConnection::make(engine_);
                api::Connection connection = raw->handle();
                Result<void> result =
                    co_await raw->resolve(local_.empty() ? nullptr : local_.data(), host).result();
                if (result && private_data_) result = co_await connection.connect(*private_data_).result();
                if (result) co_return succeed(std::move(connection));
                const bool shut_down = result.error().code() == Errc::closed;
                if (shut_down || &host == &hosts.back()) co_return fail(result.error());
            }
        } catch (const Exception& exception) {
            fail(exception.error());
        }
    }

    Engine& engine_;
    Address address_;
    std::vector<SocketAddress> local_;
    PrivateData private_data_;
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
    detail::validate(options);
    const auto raw = detail::verbs::RawConnection::make(detail::verbs::engine_for_raw_use(worker));
    Connection connection = raw->handle();
    raw->open(options);
    return connection;
}

}  // namespace belay::verbs
