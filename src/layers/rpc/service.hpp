#pragma once

#include <belay/rpc/server.hpp>

#include "connection/host.hpp"
#include "layers/rpc/protocol.hpp"

#include <map>

namespace belay::detail::rpc {

class Callee;

/// The calls under way and their bytes, on one connection or on all.
struct Usage {
    std::size_t calls = 0, bytes = 0;
};

/// The state of a Server: its methods, listeners and connections.
class Service final : public RefCounted {
public:
    using Methods = std::map<std::string, Handler, std::less<>>;
    using Method = Methods::value_type;

    Service(Host& host, ServerOptions options);

    void add(std::string method, Handler handler);
    void serve(Listener listener);
    void serve(Connection connection);
    Operation<void> shutdown();
    /// Ends everything now. The handlers are destroyed once the last task is.
    void on_handle_dropped() noexcept;
    ServerStats stats() const noexcept;

    Host& host() const noexcept { return *host_; }
    /// Returns null for an unknown method.
    const Method* find(std::string_view method) noexcept;
    bool stopping() const noexcept { return stopping_; }
    void on_call_ended() noexcept;
    void add(Callee& callee) noexcept;
    void remove(Callee& callee) noexcept;

    /// Call it when a call has to wait. The watch ends by itself when no calls are left.
    void watch_for_stalls();
    /// Ends the calls of one stalled caller other than `spared`. Returns false if there is none.
    bool evict_stalled_caller(const Callee& spared) noexcept;

    const ServerOptions options;
    Usage usage;
    ServerStats totals;

private:
    ~Service() override;

    void check_serving() const;
    Task<> accept_from(Listener listener);
    Task<> drain();
    bool is_stalled(Callee& callee) const noexcept;
    void find_stalled_callers();

    Ref<Host> host_;
    Methods methods_;
    const Method* last_found_ = nullptr;
    std::vector<Operation<void>> acceptors_;
    List<Callee> callees_;
    std::size_t callee_count_ = 0;
    std::vector<Ref<Callee>> stalled_;
    Timer stall_timer_{[this] { find_stalled_callers(); }};

    bool stopping_ = false;
    bool stopped_ = false;
    Signal<void> idle_;
    Signal<void> shutdowns_;
    Operation<void> draining_;
};

}  // namespace belay::detail::rpc
