// Remote keys for leases. Where it can be, each is a memory window on every queue pair that may use it.
// Failing that, it is a registration of its own or, by the user's choice, the key of the whole region.
//
// A stale key breaks the queue pair, so a key is withdrawn only if released, or the peer is overdue.
#pragma once

#include <belay/access.hpp>
#include <belay/detail/list.hpp>

#include "transport/rail.hpp"
#include "transport/verbs/window_queue.hpp"
#include "transport/verbs_fence.hpp"

#include <functional>
#include <vector>

namespace belay::detail::verbs {

/// A connection has at most this many queue pairs besides its first.
constexpr std::size_t max_stripes = 7;
/// Anything smaller is not worth the first queue pair's neighbours.
constexpr std::size_t smallest_striped = 64 * kibibyte;

/// What a PackedKey holds.
struct WireKey {
    std::uint64_t address;
    std::uint32_t rkey;
    std::uint32_t has_atomics;
    std::uint32_t stripes = 0;  ///< How many further queue pairs may be used, each with its own key.
    std::array<std::uint32_t, max_stripes> stripe_rkeys{};
};

/// The keys that one connection has given out.
class KeyRing : Immovable {
public:
    /// `options` must outlive it. `disconnect` ends the connection soon, which fences a key that cannot be
    /// withdrawn.
    KeyRing(Loop& loop, std::shared_ptr<Device> device, const VerbsOptions& options,
            std::function<void()> disconnect) noexcept;
    /// For a raw connection, whose every key is a registration that is made and undone within the call.
    /// Windows need a connected queue pair, and its keys often go in the private data.
    KeyRing(Loop& loop, std::shared_ptr<Device> device);
    ~KeyRing() { on_queue_pairs_gone(); }

    /// Call it for each queue pair, starting with the one that carries frames.
    void add_queue_pair(WindowQueue& windows) { queues_.push_back(&windows); }

    /// The fence of a lease that is neither very long nor of read-only memory.
    Fence usual_fence() const noexcept { return verbs_fence(options_, device_->has_windows()); }
    Fence fence_for(const Region& region, std::size_t size) const noexcept;
    std::unique_ptr<ExportedKey> export_key(Region& region, MemoryRange memory, Access access,
                                            bool has_atomics);
    /// Lets all but the last `count` overdue keys be used again. It is for peers that never release a key.
    void limit_quarantine(std::size_t count) noexcept;

    /// Call it between halting the queue pairs and destroying them, which a bound window may prevent.
    void free_windows() noexcept;
    void on_queue_pairs_gone() noexcept;

private:
    class Key;
    class WindowKey;
    class RegisteredKey;
    class SharedKey;

    bool is_raw() const noexcept { return !disconnect_; }
    /// Returns null if the device has no more windows.
    std::shared_ptr<Binding> take_window();
    void quarantine(std::uint32_t key);

    Loop& loop_;
    std::shared_ptr<Device> device_;
    const VerbsOptions& options_;
    std::function<void()> disconnect_;
    std::vector<WindowQueue*> queues_;
    List<Key> keys_;
    std::vector<std::uint32_t> quarantined_;
    std::vector<Window> spent_windows_;
};

}  // namespace belay::detail::verbs
