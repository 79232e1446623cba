#include <belay/verbs/connect.hpp>

#include "base/interfaces.hpp"
#include "interop/verbs/raw_connection.hpp"

#include <algorithm>

namespace belay::detail::verbs {

namespace {

/// The state behind a raw Listener.
class RawListener final : public RefCounted, Meter {
public:
    RawListener(Engine& engine, const Address& address) : engine_(&engine), requests_(engine, *this, this) {
        listen_at_all(detail::resolve(address.host, address.port));
        engine.transports.get("verbs");  // The first request would otherwise wait for it, in the loop.
        for (const std::unique_ptr<CmId>& cm_id : cm_ids_)
            cm_id->start([this](CmEvent event) { on_event(std::move(event)); });
        address_ = address_to_publish().to_string();
        engine.listeners.push_back(shutdown_job_);
    }

    const std::string& address() const noexcept { return address_; }
    Operation<api::Connection> next_request() {
        engine_->check_thread();
        return requests_.take();
    }

    void on_handle_dropped() noexcept { stop(); }
    void stop(const Error& error = Error(Errc::closed, "the listener has stopped")) noexcept {
        shutdown_job_.unlink();
        requests_.discard(error);
        for (const std::unique_ptr<CmId>& cm_id : cm_ids_) cm_id->stop();
    }

private:
    // Some of a name's addresses may be other hosts', or have no device.
    void listen_at_all(const std::vector<SocketAddress>& addresses) {
        for (const SocketAddress& local : addresses) {
            std::unique_ptr<CmId> cm_id = make_cm_id(*engine_);
            try {
                cm_id->listen(cm_ids_.empty() ? local : local.with_port(cm_ids_.front()->local.port()),
                              engine_->options().max_handshakes);
                cm_ids_.push_back(std::move(cm_id));
            } catch (const Exception&) {
                if (cm_ids_.empty() && &local == &addresses.back()) throw;
            }
        }
    }

    SocketAddress address_to_publish() const {
        const SocketAddress& first = cm_ids_.front()->local;
        std::vector<SocketAddress> addresses;
        if (first.is_wildcard()) addresses = addresses_behind(first, first.family() == AF_INET);
        for (const std::unique_ptr<CmId>& cm_id : cm_ids_) addresses.push_back(cm_id->local);
        const auto on_device = std::ranges::find_if(addresses, [](const SocketAddress& local) {
            return !rdma_port_of(interface_with(local)).empty();
        });
        return on_device != addresses.end() ? *on_device : first;
    }

    void on_event(CmEvent event) {
        if (event.kind == CmEvent::ended) return stop(event.error);
        if (!event.request) return;
        if (waiting_ >= engine_->options().max_handshakes) return event.request->reject({});
        const auto raw = make_ref<RawConnection>(*engine_);
        raw->take_request(std::move(event.request));
        ++waiting_;
        requests_.push(raw->handle(), 1);
    }

    void on_taken(std::size_t count) noexcept override { waiting_ -= count; }
    void on_put_back(std::size_t count) noexcept override { waiting_ += count; }

    Ref<Engine> engine_;
    std::vector<std::unique_ptr<CmId>> cm_ids_;
    std::string address_;
    Inbox<api::Connection> requests_;
    std::size_t waiting_ = 0;
    Job shutdown_job_{[this] { stop(); }};
};

}  // namespace

}  // namespace belay::detail::verbs

namespace belay::verbs {

using detail::verbs::RawListener;
using ListenerHandle = detail::Handle<RawListener>;

Listener listen(Worker& worker, std::string_view address) {
    detail::Engine& engine = detail::engine_for_raw_use(worker);
    return detail::Internals::make<Listener>(detail::make_ref<ListenerHandle>(
        detail::make_ref<RawListener>(engine, detail::parse_raw_address(address))));
}

Listener& Listener::operator=(Listener&& other) noexcept = default;
Listener::~Listener() = default;

Operation<Connection> Listener::next_request() {
    if (auto* state = ListenerHandle::get_if_ours(state_)) return state->next_request();
    return detail::failed<Connection>(
        nullptr, Error(Errc::invalid_argument, "the Listener is empty, or belongs to the parent process"));
}

std::string Listener::address() const {
    const auto* state = ListenerHandle::get_if_ours(state_);
    return state != nullptr ? state->address() : std::string();
}

}  // namespace belay::verbs
