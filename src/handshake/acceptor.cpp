#include "base/failure.hpp"
#include "base/log.hpp"
#include "connection/session.hpp"
#include "handshake/handshake.hpp"
#include "runtime/handle.hpp"

#include <map>

namespace belay {

namespace detail {

namespace {

using namespace std::chrono_literals;

// At Options::max_handshakes, a handshake that is this old is dropped for a new client.
constexpr Duration handshake_eviction_age = 1s;
constexpr Duration accept_retry_interval = 20ms;
constexpr int accepts_per_turn = 16;

/// The state of a Listener: its socket, the handshakes under way, and the connections not yet accepted.
class Acceptor final : public RefCounted, Meter {
public:
    Acceptor(Engine& engine, Address address, ListenOptions options)
        : engine_(&engine),
          address_(std::move(address)),
          socket_(engine.network->listen(address_.host, address_.port, options.share_port,
                                         [this] { accept_pending(); })),
          retry_timer_([this] { socket_->set_paused(false); }),
          inbox_(engine, *this, this) {
        const SocketAddress local = socket_->local();
        if (!address_.transport.empty()) engine.transports.get(address_.transport).check_listening(local);
        name_ = (address_.has_scheme ? address_.transport + "://" : "") + local.to_string();
        engine.listeners.push_back(stop_job_);
        log(LogLevel::info, "listening on {}", name_);
    }

    const std::string& name() const noexcept { return name_; }

    Operation<Connection> accept() {
        engine_->check_thread();
        return inbox_.take();
    }

    void on_handle_dropped() noexcept { stop(); }

    void stop() noexcept {
        if (socket_) log(LogLevel::info, "stopped listening on {}", name_);
        stop_job_.unlink();
        retry_timer_.stop();
        socket_.reset();
        handshakes_.clear();
        inbox_.discard(Error(Errc::closed, "the listener on " + name_ + " has stopped"));
    }

private:
    struct Pending {
        TimePoint started;
        Operation<void> task;
    };

    void on_taken(std::size_t count) noexcept override { engine_->connections_unaccepted -= count; }
    void on_put_back(std::size_t count) noexcept override { engine_->connections_unaccepted += count; }

    void accept_pending() {
        for (int count = 0; count < accepts_per_turn; ++count) {
            if (handshakes_.size() >= engine_->options().max_handshakes) {
                if (count > 0) return;  // Only in the first round is a client sure to be waiting.
                if (!std::exchange(limit_logged_, true))
                    log(LogLevel::warning, "reached Options::max_handshakes (listener {})", name_);
                if (engine_->now() - handshakes_.begin()->second.started < handshake_eviction_age)
                    return pause();
                handshakes_.erase(handshakes_.begin());
            }
            std::unique_ptr<Stream> stream = socket_->accept();
            if (!stream) {
                if (count == 0) pause();  // Without descriptors, the loop would spin on the socket.
                return;
            }
            const std::uint64_t id = next_id_++;
            handshakes_[id].started = engine_->now();
            Operation<void> task = engine_->spawn(serve(id, std::move(stream)));
            if (const auto pending = handshakes_.find(id); pending != handshakes_.end())
                pending->second.task = std::move(task);
        }
    }

    void pause() {
        socket_->set_paused(true);
        engine_->start_after(retry_timer_, accept_retry_interval);
    }

    Task<> serve(std::uint64_t id, std::unique_ptr<Stream> stream) {
        const std::string peer = stream->peer().to_string();
        Operation<void> admission = engine_->spawn(admit(id, std::move(stream)));
        const Result<void> result =
            co_await std::move(admission).timeout(engine_->options().handshake_timeout).result();
        // The client has been told why it failed, and accept() never sees it.
        if (!result)
            log(LogLevel::warning, "turned away {} at {}: {}", peer, name_, result.error().message());
        socket_->set_paused(false);
        handshakes_.erase(id);
    }

    Task<> admit(std::uint64_t id, std::unique_ptr<Stream> stream) {
        Handshake handshake(*engine_, std::move(stream), address_);
        Connection connection = co_await handshake.run_as_server();
        Session::of(connection)->on_withdrawn = [self = Ref<Acceptor>(this), id] {
            static_cast<void>(self->inbox_.withdraw(id));
        };
        ++engine_->connections_unaccepted;
        inbox_.push(std::move(connection), 1, id);
    }

    Ref<Engine> engine_;
    Address address_;
    std::string name_;
    std::unique_ptr<ListeningSocket> socket_;
    Timer retry_timer_;
    Job stop_job_{[this] { stop(); }};
    std::map<std::uint64_t, Pending> handshakes_;  // The oldest is first.
    std::uint64_t next_id_ = 0;
    bool limit_logged_ = false;
    Inbox<Connection> inbox_;
};

}  // namespace

Listener Engine::listen(std::string_view address, ListenOptions options) {
    return Internals::make<Listener>(
        make_ref<Handle<Acceptor>>(make_ref<Acceptor>(*this, parse(address), options)));
}

}  // namespace detail

Operation<Connection> Listener::accept() {
    if (state_) return detail::Handle<detail::Acceptor>::get(state_)->accept();
    return detail::failed<Connection>(nullptr, detail::empty_handle("Listener"));
}

std::string Listener::address() const {
    if (!state_) detail::empty_handle("Listener").raise();
    return detail::Handle<detail::Acceptor>::get(state_)->name();
}

}  // namespace belay
