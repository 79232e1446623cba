// Remote keys for leases. Each is a memory window bound to the one queue pair, or, where the device has no
// windows, a registration of its own.
//
// A stale key breaks the queue pair, so a key is withdrawn only if released, or the peer is overdue.
#pragma once

#include <belay/access.hpp>
#include <belay/detail/list.hpp>

#include "drivers/verbs/queue_pair.hpp"
#include "transport/rail.hpp"

#include <functional>
#include <vector>

namespace belay::detail::verbs {

/// What a PackedKey holds.
struct WireKey {
    std::uint64_t address;
    std::uint32_t rkey;
    std::uint32_t has_atomics;
};

/// The keys that one connection has given out.
class KeyRing : Immovable {
public:
    /// Posts the bind of a window under a key, ahead of every later frame.
    using Bind = std::function<void(ibv_mw* window, std::uint32_t key, const ibv_mw_bind_info& info)>;

    KeyRing(std::shared_ptr<Device> device, bool use_windows, Bind bind) noexcept;
    ~KeyRing();

    std::unique_ptr<ExportedKey> export_key(Region& region, MemoryRange memory, Access access,
                                            bool has_atomics);
    /// Lets all but the last `count` overdue keys be used again. It is for peers that never release a key.
    void limit_quarantine(std::size_t count) noexcept;
    /// Halts and destroys the queue pair, and withdraws every key. Returns false if the device refuses to
    /// destroy it: the device may then still touch memory, and the call can be repeated.
    [[nodiscard]] bool shut_down(QueuePair& queue_pair) noexcept;

private:
    class Key;

    void let_go_of_keys() noexcept;

    std::shared_ptr<Device> device_;
    bool use_windows_;
    Bind bind_;
    List<Key> keys_;
    std::vector<std::uint32_t> quarantined_;
    std::vector<Window> spent_windows_;
};

}  // namespace belay::detail::verbs
