#pragma once

#include "connection/session.hpp"
#include "layers/rpc/service.hpp"
#include "runtime/observer.hpp"

#include <unordered_map>

namespace belay::detail::rpc {

/// A server's end of one connection: it admits calls, and keeps those that are under way.
class Callee final : public RefCounted, public ListNode<Callee> {
public:
    Callee(Service& service, Connection connection) noexcept
        : connection(std::move(connection)), service_(&service) {}

    void start();
    /// Fails the running calls with `error`, and leaves the service.
    void disconnect(const Error& error) noexcept;

    Service& service() const noexcept { return *service_; }
    /// Returns the error if `more` would exceed one of the server's limits, even without stalled callers.
    std::optional<Error> make_room(Usage more);

    /// Returns since when the calls have been seen waiting for the caller with no progress, or `never`.
    TimePoint observe_stall(TimePoint now) noexcept;
    /// Fails the running calls, because the caller has stalled.
    void evict() noexcept;

    Connection connection;
    Usage usage;
    std::size_t replies_undelivered = 0;

private:
    /// A call that could not be answered at once.
    struct Running final : Observer {
        Running(Callee& callee, CallId id, Operation<void> started)
            : callee(callee), id(id), task(std::move(started)) {
            observe(task);
        }
        void on_ready() override { callee.on_finished(id, std::move(task).take()); }

        Callee& callee;
        CallId id;
        Operation<void> task;
    };
    using Calls = std::unordered_map<CallId, Running, std::hash<CallId>, std::equal_to<>,
                                     RecyclingAllocator<std::pair<const CallId, Running>>>;

    Task<> read_calls();
    std::optional<Error> refusal(const CallFields& call, const Service::Method* method);
    bool has_room(Usage more) const noexcept;
    std::optional<Error> check_limits(Usage more) const;
    void begin(const Service::Method& method, const CallFields& call, const Message& message);
    [[gnu::noinline]] void add_running(CallId id, Operation<void> task, Duration timeout);
    void on_finished(CallId id, const Result<void>& result);
    void cancel(CallId id) noexcept;
    void stop() noexcept;

    Ref<Service> service_;
    Calls running_;
    Operation<void> reader_;
    std::uint64_t progress_seen_ = 0;
    TimePoint waiting_since_ = never;
};

/// Serves a call that was admitted: opens its leases, runs the handler, and sends the reply.
/// `call` points into `message`, and both last until the task first suspends.
Task<> answer(Callee& callee, const Service::Method& method, const CallFields& call, const Message& message);

/// Aborts the connection if the failure cannot be sent, as the caller would wait for ever.
Task<> send_failure(Connection connection, CallId id, Error error);

}  // namespace belay::detail::rpc
