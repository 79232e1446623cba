#include "base/failure.hpp"
#include "base/log.hpp"
#include "connection/session.hpp"
#include "handshake/handshake.hpp"
#include "handshake/published_host.hpp"
#include "runtime/handle.hpp"

#include <algorithm>
#include <bit>
#include <map>

namespace belay {

namespace detail {

namespace {

using namespace std::chrono_literals;

// At Options::max_handshakes, a client that has owed its greeting for this long is dropped for a new one.
constexpr Duration patience_with_strangers = 1s;
constexpr Duration least_patience = 20ms;
constexpr Duration accept_retry_interval = 10ms;
constexpr int accepts_per_turn = 16;

PortSharing sharing_of(ListenOptions options) noexcept {
    if (!options.share_port) return PortSharing::none;
    return options.first_on_port ? PortSharing::with_later : PortSharing::with_any;
}

/// The state of a Listener: its socket, the handshakes under way, and the connections not yet accepted.
class Acceptor final : public RefCounted, Meter {
public:
    Acceptor(Engine& engine, Address address, ListenOptions options)
        : engine_(&engine),
          address_(std::move(address)),
          retry_timer_([this] { socket_->set_paused(false); }),
          inbox_(engine, *this, this) {
        if (engine.names_devices_for(address_)) engine.check_devices_now();
        const bool shares_real_port = options.share_port && engine.environment() == nullptr;
        if (shares_real_port) address_.host = PublishedHost::behind(address_.host, address_.port);
        socket_ = engine.network->listen(address_.host, address_.port, sharing_of(options),
                                         [this] { accept_pending(); });
        const SocketAddress published = address_to_publish();
        if (shares_real_port) published_host_.emplace(published, address_.host);
        name_ = (address_.has_scheme ? address_.transport + "://" : "") + published.to_string();
        engine.listeners.push_back(stop_job_);
        log(LogLevel::info, "listening on {}", name_);
    }

    const std::string& name() const noexcept { return name_; }

    Operation<Connection> accept() {
        engine_->check_thread();
        return inbox_.take();
    }

    void set_screen(Screen screen) {
        engine_->check_thread();
        screen_ = screen ? std::make_shared<const Screen>(std::move(screen)) : nullptr;
    }

    void on_handle_dropped() noexcept { stop(); }

    void stop() noexcept {
        if (socket_) log(LogLevel::info, "stopped listening on {}", name_);
        stop_job_.unlink();
        retry_timer_.stop();
        socket_.reset();
        published_host_.reset();
        handshakes_.clear();
        screen_.reset();
        inbox_.discard(Error(Errc::closed, "the listener on " + name_ + " has stopped"));
    }

private:
    struct Pending {
        std::weak_ptr<const Handshake> handshake;
        Operation<void> task;
    };

    // What a connection costs in the inbox is the address of its session, so these can tell which it is.
    static const Session* session_at(std::size_t cost) noexcept {
        return std::bit_cast<const Session*>(cost);
    }
    void on_taken(std::size_t cost) noexcept override { engine_->unaccepted.erase(session_at(cost)); }
    void on_put_back(std::size_t cost) noexcept override { engine_->unaccepted.insert(session_at(cost)); }

    // Returns the first address that the transport can serve. Throws if it can serve none.
    SocketAddress address_to_publish() const {
        const std::vector<SocketAddress> addresses = socket_->reachable_at();
        if (address_.transport.empty()) return addresses.front();
        Transport& transport = engine_->transports.get(address_.transport);
        for (const SocketAddress& address : addresses) {
            try {
                transport.check_listening(address);
                return address;
            } catch (const Exception&) {
                if (&address == &addresses.back() && !socket_->local().is_wildcard()) throw;
            }
        }
        transport.check_listening(socket_->local());  // An address that it can serve may be added later.
        return addresses.front();
    }

    void accept_pending() {
        const Ref<Acceptor> alive(this);  // A Screen may run at once, and stop the listener.
        for (int count = 0; count < accepts_per_turn && socket_; ++count) {
            if (handshakes_.size() >= engine_->options().max_handshakes) {
                if (!make_room()) return pause();
            } else if (socket_->backlog() == 0) {
                longest_backlog_ = 0;
                return;
            }
            std::unique_ptr<Stream> stream = socket_->accept();
            if (!stream) return pause();  // Without descriptors, the loop would spin on the socket.
            const std::uint64_t id = next_id_++;
            handshakes_.try_emplace(id);
            Operation<void> task = engine_->spawn(serve(id, std::move(stream)));
            if (const auto pending = handshakes_.find(id); pending != handshakes_.end())
                pending->second.task = std::move(task);
        }
    }

    // Drops the handshake whose client is most overdue, if another client waits.
    bool make_room() {
        const std::size_t backlog = socket_->backlog();
        longest_backlog_ = backlog > 0 ? std::max(longest_backlog_, backlog) : 0;
        if (backlog == 0) return false;
        if (!std::exchange(limit_logged_, true))
            log(LogLevel::warning, "reached Options::max_handshakes (listener {})", name_);
        const auto due = [this](const auto& entry) {
            return eviction_time(entry.second.handshake.lock().get());
        };
        const auto worst = std::ranges::min_element(handshakes_, {}, due);
        // An answer may have come that the loop has not yet got round to.
        if (due(*worst) > engine_->now() || worst->second.handshake.lock()->has_input()) return false;
        handshakes_.erase(worst);
        return true;
    }

    // The more clients wait, the less patience there is, so that the last of them has its turn within half of
    // its time. But while handshakes succeed, the crowd is a real one, and its slow members are spared.
    TimePoint eviction_time(const Handshake* handshake) const noexcept {
        if (handshake == nullptr) return never;
        const Options& options = engine_->options();
        const auto rounds = static_cast<Duration::rep>(1 + ((longest_backlog_ - 1) / options.max_handshakes));
        const Duration half = options.handshake_timeout / 2;
        // A client that has proposed a transport may be busy trying it.
        const Duration usual = handshake->has_slot() ? half : std::min(half, patience_with_strangers);
        const TimePoint since = handshake->waiting_since();
        return std::min(after(since, usual),
                        after(std::max(since, last_success_), std::max(half / rounds, least_patience)));
    }

    void pause() {
        socket_->set_paused(true);
        engine_->start_after(retry_timer_, accept_retry_interval);
    }

    Task<> serve(std::uint64_t id, std::unique_ptr<Stream> stream) {
        const Ref<Acceptor> alive(this);
        const std::string peer = stream->peer().to_string();
        Operation<void> admission = engine_->spawn(admit(id, std::move(stream)));
        const Result<void> result =
            co_await std::move(admission).timeout(engine_->options().handshake_timeout).result();
        // The client has been told why it failed, and accept() never sees it.
        if (!result)
            log(LogLevel::warning, "turned away {} at {}: {}", peer, name_, result.error().message());
        if (socket_) socket_->set_paused(false);
        handshakes_.erase(id);
    }

    Task<> admit(std::uint64_t id, std::unique_ptr<Stream> stream) {
        const auto handshake = std::make_shared<Handshake>(*engine_, std::move(stream), address_);
        handshakes_.at(id).handshake = handshake;
        Connection connection = co_await handshake->run_as_server(screen_);
        last_success_ = engine_->now();
        Session::of(connection)->on_withdrawn = [self = Ref<Acceptor>(this), id] {
            static_cast<void>(self->inbox_.try_take_entry(TagFilter{id}));
        };
        const Session* const session = Session::of(connection);
        engine_->unaccepted.insert(session);
        inbox_.push(std::move(connection), std::bit_cast<std::size_t>(session), id);
    }

    Ref<Engine> engine_;
    Address address_;
    std::string name_;
    std::unique_ptr<ListeningSocket> socket_;
    std::optional<PublishedHost> published_host_;
    std::shared_ptr<const Screen> screen_;  // A handshake keeps the one that it began with.
    Timer retry_timer_;
    Job stop_job_{[this] { stop(); }};
    std::map<std::uint64_t, Pending> handshakes_;
    std::size_t longest_backlog_ = 0;  // Since no client last waited.
    TimePoint last_success_;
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

void Listener::screen(Screen screen) {
    if (!state_) detail::empty_handle("Listener").raise();
    detail::Handle<detail::Acceptor>::get(state_)->set_screen(std::move(screen));
}

std::string Listener::address() const {
    if (!state_) detail::empty_handle("Listener").raise();
    return detail::Handle<detail::Acceptor>::get(state_)->name();
}

}  // namespace belay
