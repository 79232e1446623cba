#include <belay/verbs/connect.hpp>

#include "interop/verbs/channel.hpp"
#include "interop/verbs/entrance.hpp"

namespace belay::detail::verbs {

namespace {

/// The state behind a raw Listener.
class RawListener final : public RefCounted, Meter {
public:
    RawListener(Engine& engine, const Address& address)
        : engine_(&engine),
          rendezvous_(rdmacm_module().make_rendezvous(engine)),
          requests_(engine, *this, this),
          shutdown_job_([this] { stop(); }) {
        bind_first_of(detail::resolve(address.host, address.port));
        rendezvous_->start([this](Rendezvous::News news) { on_news(std::move(news)); });
        engine.listeners.push_back(shutdown_job_);
    }

    Engine& engine() const noexcept { return *engine_; }
    std::string address() const { return rendezvous_->local().to_string(); }
    Operation<api::Connection> next_request() {
        engine_->check_thread();
        return requests_.take();
    }

    void stop(const Error& error = Error(Errc::closed, "the listener has stopped")) noexcept {
        shutdown_job_.unlink();
        requests_.discard(error);
        rendezvous_->stop();
    }

private:
    void bind_first_of(const std::vector<SocketAddress>& addresses) {
        for (const SocketAddress& local : addresses) {
            try {
                return rendezvous_->listen(local, engine_->options().max_handshakes);
            } catch (const Exception&) {
                if (&local == &addresses.back()) throw;
                rendezvous_ = rdmacm_module().make_rendezvous(*engine_);
            }
        }
    }

    void on_news(Rendezvous::News news) {
        if (news.kind == Rendezvous::News::ended) return stop(news.error);
        if (!news.request) return;
        if (waiting_ >= engine_->options().max_handshakes) return news.request->reject({});
        const Ref<Channel> channel = Channel::make(*engine_);
        channel->take_request(std::move(news.request));
        ++waiting_;
        requests_.push(channel->handle(), 1);
    }

    void on_taken(std::size_t count) noexcept override { waiting_ -= count; }
    void on_put_back(std::size_t count) noexcept override { waiting_ += count; }

    Ref<Engine> engine_;
    std::unique_ptr<Rendezvous> rendezvous_;
    Inbox<api::Connection> requests_;
    std::size_t waiting_ = 0;
    Job shutdown_job_;
};

RawListener* raw_listener_of(const api::Listener& listener) noexcept {
    auto* state = static_cast<RawListener*>(Internals::state(listener).get());
    return state != nullptr && !state->engine().inherited() ? state : nullptr;
}

}  // namespace

}  // namespace belay::detail::verbs

namespace belay::verbs {

using detail::verbs::raw_listener_of;

Listener listen(Worker& worker, std::string_view address) {
    detail::Engine& engine = detail::verbs::engine_for_raw_use(worker);
    return detail::Internals::make<Listener>(
        detail::make_ref<detail::verbs::RawListener>(engine, detail::verbs::parse_raw_address(address)));
}

Listener& Listener::operator=(Listener&& other) noexcept {
    Listener replaced(std::move(other));
    std::swap(state_, replaced.state_);
    return *this;
}

Listener::~Listener() {
    if (auto* state = raw_listener_of(*this)) {
        state->stop();
    } else {
        state_.leak();  // none, or the parent's
    }
}

Operation<Connection> Listener::next_request() {
    if (auto* state = raw_listener_of(*this)) return state->next_request();
    return detail::failed<Connection>(
        nullptr, Error(Errc::invalid_argument, "the Listener is empty, or belongs to the parent process"));
}

std::string Listener::address() const {
    const auto* state = raw_listener_of(*this);
    return state != nullptr ? state->address() : std::string();
}

}  // namespace belay::verbs
