// Remote keys for leases. Each is a memory window bound to the one queue pair, or, where the device has no
// windows, a registration of its own.
//
// A stale key breaks the queue pair, so a key is withdrawn only once the peer has let go of it, or is
// overdue.
#pragma once

#include <belay/access.hpp>
#include <belay/detail/list.hpp>

#include "drivers/verbs/device.hpp"
#include "transport/native.hpp"

#include <functional>
#include <vector>

namespace belay::detail::verbs {

struct RemoteKey {
    std::uint64_t address;
    std::uint32_t key;
    std::uint32_t has_atomics;
};

struct Target final : Import {
    explicit Target(RemoteKey remote) noexcept : remote(remote) {}
    bool has_atomics() const noexcept override { return remote.has_atomics != 0; }

    RemoteKey remote;
};

/// The keys that one connection has given out.
class KeyRing : Pinned {
public:
    /// Posts the bind of a window under a key, ahead of every later frame.
    using Bind = std::function<void(ibv_mw* window, std::uint32_t key, const ibv_mw_bind_info& info)>;

    KeyRing(std::shared_ptr<Device> device, bool use_windows, Bind bind) noexcept;
    ~KeyRing();

    std::unique_ptr<Exposure> expose(Region& region, Bytes memory, Access access, bool has_atomics);
    /// Lets all but the last `count` overdue keys be used again: for peers that never let go of one.
    void limit_quarantine(std::size_t count) noexcept;
    /// Call when the queue pair has halted, and before it is destroyed: a bound window refers to it.
    void withdraw_all() noexcept;

private:
    class Key;

    std::shared_ptr<Device> device_;
    bool use_windows_;
    Bind bind_;
    List<Key> keys_;
    std::vector<std::uint32_t> quarantined_;
    std::vector<Window> spent_windows_;
};

}  // namespace belay::detail::verbs
