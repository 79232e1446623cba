// The public Context, and the ways to an endpoint.
#include "interop/ucx/exposure.hpp"
#include "interop/ucx/listener.hpp"
#include "interop/ucx/raw_endpoint.hpp"
#include "worker/raw_use.hpp"

namespace belay::detail::ucx {

namespace {

/// Aborts an endpoint that is still here at the end of the scope, where dropping it would linger.
struct AbortGuard : Immovable {
    explicit AbortGuard(api::Endpoint endpoint) noexcept : endpoint(std::move(endpoint)) {}
    ~AbortGuard() { endpoint.abort(); }

    api::Endpoint endpoint;
};

api::Endpoint request_connection(RawContext& context, const SocketAddress& host, api::ErrorHandling errors) {
    return RawEndpoint::make(
        context, errors, [&](Ucp& ucp, EndpointEvents& events) { return ucp.connect(host, errors, events); });
}

Error connect_failure(const Error& error, const SocketAddress& host, Duration timeout) {
    if (error.code() == Errc::closed || error.code() == Errc::out_of_memory) return error.with(Effect::none);
    if (error.code() == Errc::timed_out) {
        return failure(Errc::timed_out, "{} did not answer within the Options::handshake_timeout of {} ms",
                       host.to_string(), timeout / std::chrono::milliseconds(1));
    }
    return failure(Errc::refused, "no UCX listener at {} took the request: {}", host.to_string(),
                   cause_of(error));
}

/// Resolves a name, and tries each of its hosts in turn.
class ConnectOperation final : public Outcome<api::Endpoint> {
public:
    static Operation<api::Endpoint> start(RawContext& context, const Address& peer,
                                          api::ErrorHandling errors) {
        auto operation = make_ref<ConnectOperation>(&context.engine());
        operation->task_ = context.engine().spawn(operation->run(context.handle(), peer, errors));
        return submitted(std::move(operation));
    }

    using Outcome::Outcome;

private:
    void on_cancel(Errc why) noexcept override {
        task_ = {};
        fail(Error(why));
    }

    Task<> run(api::Context handle, Address peer, api::ErrorHandling errors) {
        auto& context = state_of<RawContext>(handle);
        Engine& engine = context.engine();
        const Duration timeout = engine.options().handshake_timeout;
        const Result<std::vector<SocketAddress>> hosts =
            co_await engine.network->look_up(peer.host, peer.port).result();
        if (!hosts) co_return fail(hosts.error());
        Error last_error;
        for (const SocketAddress& host : *hosts) {
            try {
                AbortGuard guard(request_connection(context, host, errors));
                // UCX does not say when the listener has accepted, but it holds a flush back until then.
                co_await guard.endpoint.flush().timeout(timeout);
                co_return succeed(std::move(guard.endpoint));
            } catch (const Exception& exception) {
                last_error = connect_failure(exception.error(), host, timeout);
            }
        }
        fail(last_error);
    }

    Operation<void> task_;
};

}  // namespace

}  // namespace belay::detail::ucx

namespace belay::ucx {

using detail::ucx::attempt;
using detail::ucx::RawContext;
using detail::ucx::state_of;

Context open(Worker& worker) { return open(worker, detail::Internals::state(worker)->options().ucx); }

Context open(Worker& worker, const UcxOptions& options) {
    return detail::make_ref<RawContext>(detail::engine_for_raw_use(worker), options)->handle();
}

Listener Context::listen(std::string_view address) {
    return detail::ucx::make_handle<Listener>(detail::make_ref<detail::ucx::RawListener>(
        state_of<RawContext>(*this).require_open(), detail::parse_raw_address(address)));
}

Operation<Endpoint> Context::connect(std::string_view address, ErrorHandling errors) {
    return attempt<RawContext>(*this, [&](RawContext& raw) {
        const detail::Address peer = detail::parse_raw_address(address);
        if (peer.port == 0) detail::raise(Errc::invalid_argument, "cannot connect to port 0");
        return detail::ucx::ConnectOperation::start(raw.require_open(), peer, errors);
    });
}

std::vector<std::byte> Context::worker_address() const {
    return state_of<RawContext>(*this).require_open().ucp().address();
}

Endpoint Context::connect_to(std::span<const std::byte> worker_address, ErrorHandling errors) {
    auto& raw = state_of<RawContext>(*this);
    if (worker_address.empty()) detail::raise(Errc::invalid_argument, "the worker's address has no bytes");
    return detail::ucx::RawEndpoint::make(
        raw, errors, [&](auto& ucp, auto& events) { return ucp.connect(worker_address, errors, events); });
}

Operation<Message> Context::tag_receive(TagFilter filter) {
    return attempt<RawContext>(*this, [&](RawContext& raw) { return raw.tag_receive(filter, nullptr); });
}

Operation<Message> Context::tag_receive(const Buffer& into, TagFilter filter) {
    return attempt<RawContext>(*this, [&](RawContext& raw) { return raw.tag_receive(filter, &into); });
}

void Context::am_register(std::uint16_t id) { state_of<RawContext>(*this).am_register(id); }

Operation<ActiveMessage> Context::am_receive(std::uint16_t id) {
    return attempt<RawContext>(*this, [id](RawContext& raw) { return raw.am_receive(id); });
}

std::size_t Context::max_am_header() const {
    return state_of<RawContext>(*this).require_open().ucp().max_am_header();
}

Exposure Context::expose(Buffer memory) {
    return detail::ucx::ExposedMemory::make(state_of<RawContext>(*this).require_open(), std::move(memory));
}

Operation<void> Context::flush() {
    return attempt<RawContext>(*this, [](RawContext& raw) { return raw.flush(); });
}

Operation<void> Context::close() {
    return attempt<RawContext>(*this, [](RawContext& raw) { return raw.close(); });
}

void Context::abort() noexcept {
    if (auto* raw = detail::ucx::find_state<RawContext>(*this)) raw->abort();
}

}  // namespace belay::ucx
