#include <belay/verbs/connect.hpp>

#include "interop/verbs/raw_connection.hpp"

namespace belay::detail::verbs {

namespace {

/// The state behind a raw Listener.
class RawListener final : public RefCounted, Meter {
public:
    RawListener(Engine& engine, const Address& address)
        : engine_(&engine), cm_id_(make_cm_id(engine)), requests_(engine, *this, this) {
        bind_first_of(detail::resolve(address.host, address.port));
        cm_id_->start([this](CmEvent event) { on_event(std::move(event)); });
        engine.listeners.push_back(shutdown_job_);
    }

    std::string address() const { return cm_id_->local.to_string(); }
    Operation<api::Connection> next_request() {
        engine_->check_thread();
        return requests_.take();
    }

    void on_handle_dropped() noexcept { stop(); }
    void stop(const Error& error = Error(Errc::closed, "the listener has stopped")) noexcept {
        shutdown_job_.unlink();
        requests_.discard(error);
        cm_id_->stop();
    }

private:
    void bind_first_of(const std::vector<SocketAddress>& addresses) {
        for (const SocketAddress& local : addresses) {
            try {
                return cm_id_->listen(local, engine_->options().max_handshakes);
            } catch (const Exception&) {
                if (&local == &addresses.back()) throw;
                cm_id_ = make_cm_id(*engine_);
            }
        }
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
    std::unique_ptr<CmId> cm_id_;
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
    detail::Engine& engine = detail::verbs::engine_for_raw_use(worker);
    return detail::Internals::make<Listener>(detail::make_ref<ListenerHandle>(
        detail::make_ref<RawListener>(engine, detail::verbs::parse_raw_address(address))));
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
