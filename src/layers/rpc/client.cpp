// The public face of a Caller.
#include <belay/rpc/client.hpp>

#include "layers/rpc/caller.hpp"

namespace belay::rpc {

namespace {

using detail::rpc::Caller;

Operation<Message> make_call(detail::RefCounted* state, std::string_view method, detail::ConstBytes bytes,
                             Buffer* buffer, const ClientOptions& limits, const CallOptions& options) {
    if (state == nullptr) {
        return detail::failed<Message>(nullptr, Error(Errc::invalid_argument, "the Client is empty"));
    }
    const detail::Ref<Caller> caller(static_cast<Caller*>(state));
    detail::Host& host = caller->session().host();
    host.check_thread();
    try {
        return caller->call(method, bytes, buffer, limits, options);
    } catch (const Exception& exception) {
        return detail::failed<Message>(&host, exception.error());
    }
}

}  // namespace

Client::Client(Connection connection, ClientOptions options) : options_(options) {
    if (!connection) detail::raise(Errc::invalid_argument, "the Connection is empty");
    state_ = Caller::of(std::move(connection));
}

Operation<Message> Client::call(std::string_view method, Buffer request, CallOptions options) {
    return make_call(state_.get(), method, {}, &request, options_, options);
}

Operation<Message> Client::call(std::string_view method, std::span<const std::byte> request,
                                CallOptions options) {
    return make_call(state_.get(), method, request, nullptr, options_, options);
}

Connection Client::connection() const noexcept {
    return state_ ? static_cast<Caller*>(state_.get())->connection : Connection();
}

}  // namespace belay::rpc
