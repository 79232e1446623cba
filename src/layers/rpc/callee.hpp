#pragma once

#include "connection/session.hpp"
#include "layers/rpc/service.hpp"

#include <unordered_map>

namespace belay::detail::rpc {

/// A server's end of one connection: it admits calls, and keeps those that are under way.
class Callee final : public RefCounted, public ListNode<Callee> {
public:
    Callee(Service& service, Connection connection) noexcept
        : connection(std::move(connection)), service_(&service) {}

    void start();
    /// Cancels its calls, which fail with `error`, and leaves the service.
    void dismiss(const Error& error) noexcept;

    // For Answer.
    Service& service() const noexcept { return *service_; }
    /// Why so many more cannot be taken on; none if they can.
    std::optional<Error> overload(Load more) const;

    Connection connection;
    Load load;

private:
    /// A call that could not be answered at once.
    class Running final : Waiter {
    public:
        Running(Callee& callee, CallId id, Operation<void> task);
        ~Running();

    private:
        void run() override;

        Callee& callee_;
        CallId id_;
        Operation<void> task_;
    };
    using Calls = std::unordered_map<CallId, Running, std::hash<CallId>, std::equal_to<>,
                                     RecyclingAllocator<std::pair<const CallId, Running>>>;

    Task<> read_calls();
    std::optional<Error> refusal(const Envelope& call, const Service::Method* method) const;
    void begin(const Service::Method& method, const Envelope& call, const Message& message);
    [[gnu::noinline]] void keep(CallId id, Operation<void> task, Duration timeout);
    void cancel(CallId id) noexcept;
    void leave() noexcept;

    Ref<Service> service_;
    Calls running_;
    Operation<void> reader_;
};

}  // namespace belay::detail::rpc
