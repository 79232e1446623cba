#include "layers/rpc/service.hpp"

#include "base/failure.hpp"
#include "layers/rpc/callee.hpp"

namespace belay::detail::rpc {

Service::Service(Host& host, belay::rpc::ServerOptions options) : options(options), host_(&host) {
    if (std::min({options.max_calls, options.max_calls_per_connection, options.max_bytes,
                  options.max_bytes_per_connection}) == 0) {
        raise(Errc::invalid_argument, "ServerOptions has a limit of zero, under which no call could run");
    }
}

Service::~Service() = default;

void Service::add(std::string method, belay::rpc::Handler handler) {
    const auto refuse = [&](std::string_view why) {
        failure(Errc::invalid_argument, "cannot add the method \"{}\": {}", method, why).raise();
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
    // Cancelled at once, which loses nothing.
    Operation<Connection> probe = listener.accept();
    if (!Internals::state(probe)->belongs_to(*host_)) {
        raise(Errc::invalid_argument, "the Listener is empty, or belongs to another worker");
    }
    probe = {};
    const Ref<Service> alive(this);
    Operation<void> acceptor = host_->spawn(accept_from(std::move(listener)));
    if (!stopping_) acceptors_.push_back(std::move(acceptor));
}

void Service::serve(Connection connection) {
    check_serving();
    if (!connection || &Session::of(connection)->host() != host_.get()) {
        raise(Errc::invalid_argument, "the Connection is empty, or belongs to another worker");
    }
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

void Service::on_call_over() noexcept {
    if (--load.calls == 0) idle_.succeed();
}

std::vector<Ref<Callee>> Service::callees() {
    std::vector<Ref<Callee>> all;
    for (Callee& callee : callees_) all.emplace_back(&callee);
    return all;
}

Operation<void> Service::shutdown() {
    host_->check_thread();
    const Ref<Service> alive(this);
    if (!std::exchange(stopping_, true)) {
        acceptors_.clear();
        winding_down_ = host_->spawn(wind_down());
    }
    return stopped_ ? succeeded<void>(*host_) : shutdowns_.wait(*host_);
}

Task<> Service::wind_down() {
    const Ref<Service> alive(this);
    while (load.calls > 0) co_await idle_.wait(*host_);
    // Every call that ran has had its answer, so the caller can be sure of those that have had none.
    const Error goodbye(Errc::refused, "the server has shut down");
    std::vector<Operation<void>> closes;
    for (const Ref<Callee>& callee : callees()) {
        Connection connection = callee->connection;
        callee->dismiss(goodbye);
        closes.push_back(connection.close().timeout(host_->options().linger));
    }
    for (Operation<void>& close : closes) static_cast<void>(co_await close.result());
    stopped_ = true;
    shutdowns_.succeed();
}

void Service::close() noexcept {
    if (host_->inherited()) return retain();  // the parent's connections are not the child's to end
    stopping_ = true;
    acceptors_.clear();
    winding_down_ = {};
    const Error goodbye(Errc::closed, "the server was destroyed", Effect::unknown);
    for (const Ref<Callee>& callee : callees()) callee->dismiss(goodbye);
    shutdowns_.fail(goodbye.with(Errc::cancelled));
}

belay::rpc::ServerStats Service::stats() const noexcept {
    belay::rpc::ServerStats stats = totals;
    stats.connections = callee_count_;
    stats.calls = load.calls;
    stats.bytes = load.bytes;
    return stats;
}

}  // namespace belay::detail::rpc
