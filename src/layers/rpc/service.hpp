#pragma once

#include <belay/rpc/server.hpp>

#include "connection/host.hpp"
#include "layers/rpc/protocol.hpp"

#include <map>

namespace belay::detail::rpc {

class Callee;

/// What calls are holding, on one connection or on all.
struct Load {
    std::size_t calls = 0, bytes = 0;
};

/// What is behind a Server: its methods, listeners and connections.
class Service final : public RefCounted {
public:
    using Methods = std::map<std::string, belay::rpc::Handler, std::less<>>;
    using Method = Methods::value_type;

    Service(Host& host, belay::rpc::ServerOptions options);

    void add(std::string method, belay::rpc::Handler handler);
    void serve(Listener listener);
    void serve(Connection connection);
    Operation<void> shutdown();
    /// Ends everything now. The handlers are destroyed once the last task is.
    void close() noexcept;
    belay::rpc::ServerStats stats() const noexcept;

    // For Callee.
    Host& host() const noexcept { return *host_; }
    /// Null if there is none.
    const Method* find(std::string_view method) noexcept;
    bool stopping() const noexcept { return stopping_; }
    void on_call_over() noexcept;
    void add(Callee& callee) noexcept;
    void remove(Callee& callee) noexcept;

    const belay::rpc::ServerOptions options;
    Load load;
    belay::rpc::ServerStats totals;

private:
    ~Service() override;

    void check_serving() const;
    Task<> accept_from(Listener listener);
    Task<> wind_down();
    std::vector<Ref<Callee>> callees();

    Ref<Host> host_;
    Methods methods_;
    const Method* last_found_ = nullptr;
    std::vector<Operation<void>> acceptors_;
    List<Callee> callees_;
    std::size_t callee_count_ = 0;

    bool stopping_ = false;
    bool stopped_ = false;
    Signal<void> idle_;
    Signal<void> shutdowns_;
    Operation<void> winding_down_;
};

}  // namespace belay::detail::rpc
