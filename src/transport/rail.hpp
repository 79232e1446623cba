// The interface through which a transport performs one-sided requests itself, with no work from the
// memory's owner. A rail may perform and complete them in any order: RailSet keeps the order that matters.
#pragma once

#include <belay/access.hpp>
#include <belay/detail/operation_state.hpp>
#include <belay/detail/recycler.hpp>
#include <belay/result.hpp>

#include "base/distance.hpp"
#include "gpu/gpu.hpp"
#include "memory/region.hpp"
#include "memory/slow_step.hpp"

#include <array>
#include <optional>

namespace belay::detail {

// ---- Keys

/// A remote key as it travels. The connection layer carries it without reading it.
using PackedKey = std::array<std::byte, 48>;

template <class Key>
PackedKey pack_key(const Key& key) noexcept {
    static_assert(sizeof key <= sizeof(PackedKey));
    PackedKey packed{};
    std::memcpy(packed.data(), bytes_of(key).data(), sizeof key);
    return packed;
}

/// This much of a key is worth fetching ahead.
constexpr std::size_t usual_key_size = 2 * cache_line;

/// A key to this end's memory, which its owner can fence. It may outlive its rail.
class BELAY_API ExportedKey : public Recycled, Immovable {
public:
    enum class Peer {
        holds_key,  ///< It may use the key at any moment.
        released,   ///< It never had the key, or has promised not to use it again.
        overdue,    ///< It did not answer the recall in time, or the link has stopped.
    };

    virtual ~ExportedKey() = default;

    /// Whether pack() may be called. Ask only once the first slow step is over.
    virtual bool ready() noexcept { return true; }
    /// Returns the key for the next frame, or none if the peer has to use the checked path after all.
    /// Call it only while Link::has_room().
    virtual std::optional<PackedKey> pack() = 0;
    /// Tries to shut the peer out. It is called until it returns true, after which nothing touches the
    /// memory. Unless the peer is overdue, it must not put the connection at risk.
    virtual bool fence(Peer peer) noexcept = 0;

    /// Follows a slow step that the key asked for through `on_progress`.
    virtual void on_slow_step_over(bool /*succeeded*/) noexcept {}

    /// If export_key(), `on_progress` or a fence() that failed leaves this set, the key's owner has it run.
    SlowStep slow_step;
    /// The rail may schedule this when ready() or fence() is worth another try.
    Runnable* on_progress = nullptr;
    /// It is set if it may differ from RailTraits::fence.
    std::optional<Fence> kind;
    /// It turns false, with `on_progress`, once the device that performed them has been halted.
    bool has_atomics = false;
    /// The device that performs the atomics, or null if they are atomic against the processor's.
    const void* atomic_domain = nullptr;
};

/// A key to the peer's memory. It may outlive its rail.
class BELAY_API RemoteKey : public Recycled, Immovable {
public:
    RemoteKey(std::uint64_t address, bool has_atomics) noexcept
        : address(address), has_atomics(has_atomics) {}
    virtual ~RemoteKey() = default;

    /// Where the memory starts at its owner, which shows when two keys overlap.
    const std::uint64_t address;
    bool has_atomics;  ///< It turns false once the owner has halted the device that performed them.
    bool only_between_gpus = false;  ///< It is a key of GpuPath::owner.
};

// ---- Requests

enum class Verb : std::uint32_t { write, read, fetch_add, compare_exchange };

constexpr bool is_atomic(Verb verb) noexcept { return verb >= Verb::fetch_add; }

/// Performs an atomic with the processor, on an aligned word, and returns the previous value.
inline std::uint64_t apply_atomic(Verb verb, std::byte* address, std::uint64_t operand,
                                  std::uint64_t desired) noexcept {
    const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(address));
    if (verb == Verb::fetch_add) return word.fetch_add(operand);
    word.compare_exchange_strong(operand, desired);
    return operand;
}

/// `remote` counts from the start of the key's memory, and has been checked against its size.
struct Extent {
    VirtualAddress local;
    std::size_t remote, size;
};

inline std::size_t size_of(std::span<const Extent> extents) noexcept {
    std::size_t total = 0;
    for (; extents.size() >= 4; extents = extents.subspan(4))
        total += extents[0].size + extents[1].size + extents[2].size + extents[3].size;
    for (const Extent& extent : extents) total += extent.size;
    return total;
}

/// No rail takes more extents in one request.
constexpr std::size_t max_extents = 256;
/// This much in flight fills most links. Any more would only delay a cancel, or the answer to a recall.
constexpr std::size_t max_bytes_in_flight = 2 * mebibyte;

struct RailRequest {
    Verb verb;
    const RemoteKey* key;
    Region* region;                   ///< Holds every local address. It is null for an atomic.
    std::span<const Extent> extents;  ///< Never empty, and within the rail's traits.
    std::uint64_t operand = 0;        ///< What an atomic adds, or compares with.
    std::uint64_t desired = 0;
    std::optional<std::uint32_t> immediate{};  ///< Set only while Link::has_room().
    bool continues = false;  ///< It is of the same operation as the last request, and need not follow that.
    std::size_t whole_size = 0;  ///< Of the whole operation. It is zero for a direct one.
    /// A write must not complete until its bytes are in place, which a device's acknowledgement does not say.
    bool confirmed = false;
};

/// The usual request: a write or a read of one extent, between host memory at both ends.
struct RailCopy {
    Verb verb;
    const RemoteKey* key;
    Region* region;
    Extent extent;
};

enum class Posted {
    pending,       ///< The rail will fill in the cookie.
    done,          ///< It succeeded within the call, and the cookie has an atomic's previous value.
    later,         ///< Nothing moved, as the rail cannot take it now.
    unregistered,  ///< Nothing moved, as the local memory needs Rail::slow_registration() first.
    revoked,       ///< Nothing moved, as the lease is fenced.
    declined,      ///< Nothing moved, and the key does not work. The checked path will.
    interrupted,   ///< The key stopped working after a part had moved.
};

/// How a request ended. With any status but `pending`, the rail has let go of the request's local memory.
struct Completion {
    enum Status : std::uint8_t {
        pending,
        succeeded,
        revoked,
        failed,
        not_repeated,  ///< Its device failed, and it could not move to another. The connection goes on.
    };

    Status status = pending;
    std::uint64_t previous = 0;  ///< An atomic's result.
};

/// Names a request to its rail, which completes the request by storing a Completion there.
using Cookie = Completion*;

// ---- The rail

struct RailTraits {
    enum class Order : std::uint8_t { none, writes, writes_and_atomics };

    /// What moves the bytes to and from GPU memory.
    enum class GpuPath : std::uint8_t {
        none,
        nic,
        owner,  ///< The lender's GPU, and only if the other end is on a GPU too.
    };

    bool reaches(const Region& region) const noexcept {
        if (const Gpu* gpu = region.gpu()) {
            return gpu_path == GpuPath::owner ||
                   (gpu_path == GpuPath::nic && gpu->nic_access() != Gpu::NicAccess::none);
        }
        return region.writable() || reaches_read_only_memory;
    }
    bool joins(const Region& local, const RemoteKey& key) const noexcept {
        return reaches(local) &&
               (gpu_path != GpuPath::owner || key.only_between_gpus == (local.gpu() != nullptr));
    }
    std::size_t max_bytes_from(const Region& local) const noexcept {
        return gpu_path == GpuPath::owner && local.gpu() != nullptr ? bytes_in_flight / 8 : max_request_bytes;
    }

    std::size_t max_requests = 1;  ///< How many may be pending.
    std::size_t max_request_bytes = max_bytes_in_flight / 4;
    std::size_t max_request_extents = 1;
    /// Which requests take effect in the order of their posting.
    Order order = Order::writes_and_atomics;
    /// Whether a frame can arrive before an earlier write has landed. If not, writes can carry immediates.
    bool frames_overtake = false;
    bool has_immediates = false;
    GpuPath gpu_path = GpuPath::none;
    bool reaches_read_only_memory = true;
    /// The owner's processor performs the requests, in a library that checks too little. So such a rail is
    /// used only when the user asks for it.
    bool emulated = false;
    std::size_t bytes_in_flight = max_bytes_in_flight;
    Fence fence = Fence::registration;
    bool copies_within_call = false;  ///< Rail::post_copy() never returns `pending`.
};

class BELAY_API RailEvents {
public:
    /// Cookies have been filled in, or the rail may take a request that it put off. Called from the loop.
    virtual void on_rail_progress() noexcept = 0;

protected:
    ~RailEvents() = default;
};

class BELAY_API Rail : Immovable {
public:
    const RailTraits& traits() const noexcept { return traits_; }
    void report_to(RailEvents& events) noexcept { rail_events_ = &events; }

    /// Throws `unsupported`, with the reason, if only the checked path can reach `memory`.
    virtual std::unique_ptr<ExportedKey> export_key(Region& region, MemoryRange memory, Access access) = 0;
    /// Returns null if the key cannot be used here. `size` is that of the key's memory.
    virtual std::unique_ptr<RemoteKey> import_key(const PackedKey& key, std::size_t size) = 0;

    /// If so, post() is sure to return `later`, and RailEvents::on_rail_progress() will follow.
    virtual bool is_full() const noexcept { return false; }
    /// Throws, with nothing moved, if the local memory cannot be registered: `unsupported` if it never can
    /// be.
    virtual Posted post(const RailRequest& request, Cookie cookie) = 0;
    /// Returns the step that registers local memory, if that takes long and has not been done.
    virtual SlowStep slow_registration(Region& /*region*/) { return {}; }
    /// Whether a message in this memory costs less to lend to its receiver than to copy.
    virtual bool lends_message(const Region& /*region*/, std::size_t /*size*/) const noexcept {
        return false;
    }
    /// A shorter way for the usual request. It leaves anything unusual to post(), by returning `later`.
    [[gnu::noinline]] virtual Posted post_copy(const RailCopy& copy, Cookie cookie) noexcept {
        try {
            return post({copy.verb, copy.key, copy.region, {&copy.extent, 1}}, cookie);
        } catch (const Exception&) {
            return Posted::later;
        }
    }

    // Only a rail that is one of several needs these two.

    /// Asks the peer's device for a sign of life, in which the peer's worker takes no part. The writes that
    /// have completed are in place once it is answered. Returns false if there is no room. It counts as no
    /// request, and may use up Link::has_room().
    virtual bool post_probe(Cookie /*cookie*/) noexcept { return false; }
    /// How far the device is from the memory, from 0 to `farthest`.
    virtual unsigned distance_to(Region& /*region*/) { return 0; }

    /// Tries to stop all requests, after the link has stopped. It is called until it returns true, after
    /// which the rail touches neither local memory nor cookies.
    virtual bool quiesce() noexcept = 0;

protected:
    ~Rail() = default;

    RailTraits traits_;
    RailEvents* rail_events_ = nullptr;
};

}  // namespace belay::detail
