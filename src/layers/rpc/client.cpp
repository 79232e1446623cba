// The public face of a Caller.
#include <belay/rpc/client.hpp>

#include "base/failure.hpp"
#include "layers/rpc/call.hpp"
#include "runtime/observer.hpp"

namespace belay::rpc {

using detail::rpc::Caller;

namespace {

Operation<Message> make_call(detail::RefCounted* state, const auto&... arguments) {
    if (state == nullptr) return detail::failed<Message>(nullptr, detail::empty_handle("Client"));
    const detail::Ref caller(static_cast<Caller*>(state));
    detail::Host& host = caller->session().host();
    host.check_thread();
    try {
        return caller->call(arguments...);
    } catch (const Exception& exception) {
        return detail::failed<Message>(&host, exception.error());
    }
}

/// A call that also gives the regions of its reply.
class Borrowing final : public detail::Outcome<Response>, detail::Observer {
public:
    static Operation<Response> of(Operation<Message> call) {
        auto borrowing = detail::Ref(new Borrowing(std::move(call)));
        return detail::submitted(std::move(borrowing));
    }

private:
    explicit Borrowing(Operation<Message> call)
        : Outcome(detail::Internals::state(call)->scheduler()), call_(std::move(call)) {
        if (call_.ready()) {
            fail(std::move(call_).take().error());
            return;
        }
        static_cast<detail::rpc::Call&>(*detail::Internals::state(call_)).regions = &regions_;
        observe(call_);
    }

    void on_ready() override {
        Result<Message> body = std::move(call_).take();
        std::vector<RemoteRegion> regions = std::move(regions_);
        body ? succeed(Response{std::move(*body), std::move(regions)}) : fail(body.error());
    }
    void on_cancel(Errc why) noexcept override {
        stop_observing();
        detail::Internals::state(call_)->cancel(why);
        if (!ready()) on_ready();
    }
    void on_detach() noexcept override {
        if (call_) detail::Internals::state(call_)->on_detach();
    }

    std::vector<RemoteRegion> regions_;
    Operation<Message> call_;
};

}  // namespace

Client::Client(Connection connection, ClientOptions options) : options_(options) {
    if (!connection) detail::empty_handle("Connection").raise();
    state_ = Caller::of(std::move(connection));
}

Operation<Message> Client::call(std::string_view method, Buffer request, CallOptions options) {
    return make_call(state_.get(), method, detail::ConstBytes(), &request, options_, options);
}

Operation<Message> Client::call(std::string_view method, std::span<const std::byte> request,
                                CallOptions options) {
    return make_call(state_.get(), method, request, nullptr, options_, options);
}

Operation<Response> Client::borrow(std::string_view method, Buffer request, CallOptions options) {
    return Borrowing::of(call(method, std::move(request), options));
}

Operation<Response> Client::borrow(std::string_view method, std::span<const std::byte> request,
                                   CallOptions options) {
    return Borrowing::of(call(method, request, options));
}

Connection Client::connection() const noexcept {
    return state_ ? static_cast<Caller*>(state_.get())->connection : Connection();
}

}  // namespace belay::rpc
