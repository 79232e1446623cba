#pragma once

#include <belay/verbs/connection.hpp>
#include <belay/verbs/devices.hpp>

#include "interop/verbs/cm_id.hpp"
#include "transport/rail.hpp"
#include "transport/transport.hpp"

namespace belay::detail::verbs {

namespace api = belay::verbs;

enum class Opcode { send, write, read, fetch_add, compare_exchange };

constexpr bool is_atomic(Opcode opcode) noexcept { return opcode >= Opcode::fetch_add; }

/// A work request without its local memory.
struct WorkRequest {
    Opcode opcode;
    api::RemoteAddress remote{};
    api::Immediate immediate{};
    std::uint64_t operand = 0;  ///< An atomic adds this, or compares with it.
    std::uint64_t desired = 0;
};

struct Segment {
    Region* region;
    Bytes memory;
};

/// These are called from the loop and from drain(). Each may stop the queue pair, but must not destroy it.
class BELAY_API QueuePairEvents {
public:
    /// The oldest unfinished work request has succeeded. `previous` is an atomic's result.
    virtual void on_send_completed(std::uint64_t previous) = 0;
    /// The oldest posted receive has been used.
    virtual void on_receive_completed(std::size_t size, api::Immediate immediate, bool is_write) = 0;
    /// A packet has come before the connection manager said that the connection is made. It must not stop.
    virtual void on_first_packet() = 0;
    virtual void on_failed(const Error& error) = 0;

protected:
    ~QueuePairEvents() = default;
};

/// The device's side of a raw connection. The caller holds the memory and the operations.
class BELAY_API RawQueuePair : Immovable {
public:
    struct Limits {
        std::size_t scatter_entries, message_size, receives;
        bool has_atomics;
    };
    struct Key {
        std::unique_ptr<ExportedKey> exposure;
        api::RemoteAddress remote;
    };

    virtual ~RawQueuePair() = default;
    virtual api::QueuePairState state() const = 0;

    virtual api::Endpoint endpoint() const = 0;
    virtual void connect(const api::Endpoint& peer) = 0;
    virtual void connect(const CmId& cm_id) = 0;

    virtual bool can_post() const noexcept = 0;
    // If one of the next three throws, it has changed nothing.
    virtual void post(const WorkRequest& request, std::span<const Segment> segments) = 0;
    virtual void post_receive(Segment segment) = 0;
    virtual Key expose(Segment segment, Access access) = 0;

    /// Delivers what has completed so far, and then the failure if its cause is known.
    virtual void drain() = 0;
    /// Ends all events and destroys the queue pair. Returns false if the device refused
    /// to destroy it, and so may still touch the memory of posted work.
    [[nodiscard]] virtual bool stop() noexcept = 0;

    Limits limits{};
    /// These are our wishes before connect(), and what was agreed afterwards.
    CmParameters parameters{};
};

/// What the `verbs` module offers besides its transport.
struct Module {
    std::vector<api::DeviceInfo> (*list_devices)();
    /// Uses the device that `cm_id` has found or, if it is null, the one that `options` choose. The queue
    /// pair shares devices and completion queues with the worker's `transport`.
    std::unique_ptr<RawQueuePair> (*open_queue_pair)(Transport& transport, const VerbsOptions& options,
                                                     const CmId* cm_id, QueuePairEvents& events);
};

/// Loads the module on first use. Errors: unsupported.
const Module& verbs_module();

}  // namespace belay::detail::verbs
