// What a raw connection needs of a device. It holds no memory and knows no operations: those are the
// caller's.
#pragma once

#include <belay/verbs/connection.hpp>

#include "interop/verbs/rendezvous.hpp"
#include "transport/native.hpp"

namespace belay::detail::verbs {

enum class Opcode { send, write, read, fetch_add, compare_exchange };

constexpr bool is_atomic(Opcode opcode) noexcept { return opcode >= Opcode::fetch_add; }

/// A work request, but for its local memory.
struct Order {
    Opcode opcode;
    api::RemoteAddress remote{};
    api::Immediate immediate{};
    std::uint64_t operand = 0;  ///< To add, or to compare with.
    std::uint64_t desired = 0;
};

struct Part {
    Region* region;
    Bytes memory;
};

/// Each may stop the queues, but not destroy them. Of the calls to Queues, only drain() leads here.
class BELAY_API QueueEvents {
public:
    /// The oldest unfinished work request has succeeded. `previous` is an atomic's result.
    virtual void on_done(std::uint64_t previous) = 0;
    /// The oldest posted receive has been used.
    virtual void on_arrival(std::size_t size, api::Immediate immediate, bool is_write) = 0;
    virtual void on_failed(const Error& error) = 0;

protected:
    ~QueueEvents() = default;
};

class BELAY_API Queues : Pinned {
public:
    struct Limits {
        std::size_t scatter_entries, message_size, receives;
        bool has_atomics;
    };
    struct Key {
        std::unique_ptr<Exposure> exposure;
        api::RemoteAddress remote;
    };

    virtual ~Queues() = default;
    virtual const Limits& limits() const noexcept = 0;
    virtual api::QueuePairState state() const = 0;

    virtual api::Endpoint endpoint() const = 0;
    virtual void connect(const api::Endpoint& peer) = 0;
    /// What to tell the peer: our wishes before connect(), and what is agreed afterwards.
    virtual Terms terms() const noexcept = 0;
    virtual void connect(const Rendezvous& rendezvous) = 0;

    virtual bool can_post() const noexcept = 0;
    // If any of these throws, nothing has happened.
    virtual void post(const Order& order, std::span<const Part> parts) = 0;
    virtual void post_receive(Part part) = 0;
    virtual Key expose(Part part, Access access) = 0;

    /// Delivers what has completed so far, and then the failure if its cause is known.
    virtual void drain() = 0;
    /// After this there are no events, every key is withdrawn, and the device touches no memory for them.
    virtual void stop() noexcept = 0;
};

}  // namespace belay::detail::verbs
