#include "layers/rpc/service.hpp"

#include <belay/worker.hpp>

#include "base/failure.hpp"
#include "handshake/engine.hpp"
#include "layers/rpc/callee.hpp"
#include "runtime/handle.hpp"

namespace belay::detail::rpc {

Service::Service(Host& host, ServerOptions options) : options(options), host_(&host) {
    if (std::min({options.max_calls, options.max_calls_per_connection, options.max_bytes,
                  options.max_bytes_per_connection}) == 0) {
        raise(Errc::invalid_argument, "ServerOptions has a limit of zero, under which no call could run");
    }
    if (options.stall_time <= Duration::zero())
        raise(Errc::invalid_argument, "ServerOptions::stall_time must be more than zero");
}

Service::~Service() = default;

void Service::add(std::string method, Handler handler) {
    const auto refuse = [&](std::string_view why) {
        raise(Errc::invalid_argument, "cannot add the method \"{}\": {}", method, why);
    };
    if (method.empty() || method.size() > max_method_size) refuse("a name has 1 to 255 bytes");
    if (!handler) refuse("its handler is empty");
    if (methods_.contains(method)) refuse("there is one of that name");
    methods_.emplace(std::move(method), std::move(handler));
}

const Service::Method* Service::find(std::string_view method) noexcept {
    if (last_found_ != nullptr && last_found_->first == method) return last_found_;
    const auto found = methods_.find(method);
    return last_found_ = found != methods_.end() ? &*found : nullptr;
}

void Service::check_serving() const {
    host_->check_thread();
    if (stopping_ || !host_->alive()) raise(Errc::closed, "the Server has been shut down");
}

void Service::serve(Listener listener) {
    check_serving();
    // This accept only shows whose listener it is. Cancelling it loses nothing.
    Operation<Connection> probe = listener.accept();
    if (!Internals::state(probe)->belongs_to(*host_))
        raise(Errc::invalid_argument, "the Listener is empty, or belongs to another worker");
    probe = {};
    const Ref<Service> alive(this);
    Operation<void> acceptor = host_->spawn(accept_from(std::move(listener)));
    if (!stopping_) acceptors_.push_back(std::move(acceptor));
}

void Service::serve(Connection connection) {
    check_serving();
    if (!connection || &Session::of(connection)->host() != host_.get())
        raise(Errc::invalid_argument, "the Connection is empty, or belongs to another worker");
    make_ref<Callee>(*this, std::move(connection))->start();
}

Task<> Service::accept_from(Listener listener) {
    const Ref<Service> alive(this);
    while (!stopping_) {
        Result<Connection> connection = co_await listener.accept().result();
        if (!connection) break;
        serve(std::move(*connection));
    }
}

void Service::add(Callee& callee) noexcept {
    callee.retain();
    callees_.push_back(callee);
    ++callee_count_;
}

void Service::remove(Callee& callee) noexcept {
    if (!callee.linked()) return;
    callee.unlink();
    --callee_count_;
    callee.release();
}

void Service::watch_for_stalls() {
    if (stall_timer_.deadline() == never) host_->start_after(stall_timer_, options.stall_time / 4);
}

bool Service::is_stalled(Callee& callee) const noexcept {
    const TimePoint now = host_->now();
    return after(callee.observe_stall(now), options.stall_time) <= now;
}

void Service::find_stalled_callers() {
    const Ref<Service> alive(this);
    stalled_.clear();
    for (Callee& callee : callees_) {
        if (is_stalled(callee)) stalled_.emplace_back(&callee);
    }
    if (usage.calls > 0) watch_for_stalls();
}

bool Service::evict_stalled_caller(const Callee& spared) noexcept {
    while (!stalled_.empty()) {
        const Ref<Callee> callee = std::move(stalled_.back());
        stalled_.pop_back();
        if (callee.get() == &spared || !is_stalled(*callee)) continue;
        callee->evict();
        return true;
    }
    return false;
}

void Service::on_call_ended() noexcept {
    if (--usage.calls == 0) idle_.succeed();
}

Operation<void> Service::shutdown() {
    host_->check_thread();
    const Ref<Service> alive(this);
    if (!std::exchange(stopping_, true)) {
        acceptors_.clear();
        draining_ = host_->spawn(drain());
    }
    return stopped_ ? succeeded<void>(*host_) : shutdowns_.wait(*host_);
}

Task<> Service::drain() {
    const Ref<Service> alive(this);
    while (usage.calls > 0) co_await idle_.wait(*host_);
    // Every call that ran has had its answer, so those without one are safe to repeat.
    const Error goodbye(Errc::refused, "the server has shut down");
    std::vector<Operation<void>> closes;
    while (!callees_.empty()) {
        Connection connection = callees_.front().connection;
        callees_.front().disconnect(goodbye);
        closes.push_back(connection.close().timeout(host_->options().linger));
    }
    for (Operation<void>& close : closes) static_cast<void>(co_await close.result());
    stopped_ = true;
    shutdowns_.succeed();
}

void Service::on_handle_dropped() noexcept {
    stopping_ = true;
    acceptors_.clear();
    draining_ = {};
    stall_timer_.stop();
    stalled_.clear();
    const Error goodbye(Errc::closed, "the server was destroyed", Effect::unknown);
    while (!callees_.empty()) callees_.front().disconnect(goodbye);
    shutdowns_.fail(goodbye.with(Errc::cancelled));
}

ServerStats Service::stats() const noexcept {
    ServerStats stats = totals;
    stats.connections = callee_count_;
    stats.calls = usage.calls;
    stats.bytes = usage.bytes;
    return stats;
}

}  // namespace belay::detail::rpc

namespace belay::rpc {

using ServiceHandle = detail::Handle<detail::rpc::Service>;

Server::Server(Worker& worker, ServerOptions options)
    : state_(new ServiceHandle(
          detail::make_ref<detail::rpc::Service>(*detail::Internals::state(worker), options))) {}

void Server::add(std::string method, Handler handler) {
    ServiceHandle::get(state_)->add(std::move(method), std::move(handler));
}

void Server::serve(Listener listener) { ServiceHandle::get(state_)->serve(std::move(listener)); }

void Server::serve(Connection connection) { ServiceHandle::get(state_)->serve(std::move(connection)); }

Operation<void> Server::shutdown() { return ServiceHandle::get(state_)->shutdown(); }

ServerStats Server::stats() const noexcept { return ServiceHandle::get(state_)->stats(); }

}  // namespace belay::rpc
