#include "handshake/engine.hpp"

#include "connection/session.hpp"

#include <algorithm>

namespace belay::detail {

Task<Transport*> Engine::load_transport(std::string name) {
    if (!transports.needs_loading(name)) co_return &transports.get(name);
    const auto made = std::make_shared<std::unique_ptr<Transport>>();
    Operation<void> loading = errands.run([this, name, made] { *made = transports.make(name); });
    co_await loading;
    co_return &transports.add(name, std::move(*made));
}

Task<> Engine::check_devices() {
    try {
        co_await load_transport("verbs");
    } catch (const Exception&) {
        co_return;  // The handshake says why there is no such transport.
    }
    check_devices_now();
}

void Engine::check_devices_now() {
    try {
        transports.get("verbs").has_named_ports();
    } catch (const Exception& exception) {
        if (exception.code() == Errc::invalid_argument) throw;
    }
}

bool Engine::is_full() const noexcept {
    const std::size_t live = session_count() + slots_reserved, most = options().max_connections;
    if (live + unaccepted.size() < most) return false;
    const auto ended = std::ranges::count(unaccepted, ConnectionState::ended, &Session::state);
    return live + static_cast<std::size_t>(ended) >= most;
}

}  // namespace belay::detail
