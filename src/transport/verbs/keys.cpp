#include "transport/verbs/keys.hpp"

namespace belay::detail::verbs {

namespace {

// A key has 8 bits that change, and the rest is an index that the device reuses.
constexpr int key_variants = 256;
// ConnectX devices refuse to bind a longer window, and no attribute says so.
constexpr std::size_t longest_window = std::size_t{1} << 31;

unsigned remote_access(Access access, bool has_atomics) noexcept {
    unsigned flags = 0;
    if (access != Access::write) flags |= IBV_ACCESS_REMOTE_READ;
    if (access != Access::read) flags |= IBV_ACCESS_REMOTE_WRITE;
    if (access == Access::all && has_atomics) flags |= IBV_ACCESS_REMOTE_ATOMIC;
    return flags;
}

}  // namespace

class KeyRing::Key final : public ExportedKey, public ListNode<Key> {
public:
    Key(KeyRing& ring, Region& region, MemoryRange memory, Access access, bool atomics)
        : ring_(&ring), device_(ring.device_), remote_{number_of(memory.start), 0, atomics ? 1U : 0U} {
        has_atomics = atomics;
        if (device_->attributes().atomic_cap != IBV_ATOMIC_GLOB) atomic_domain = device_.get();
        const unsigned flags = remote_access(access, has_atomics);
        const bool by_window = ring.use_windows_ && region.writable() && memory.size <= longest_window;
        if (memory.size != 0) by_window ? make_window(region, memory, flags) : register_alone(memory, flags);
        ring.keys_.push_back(*this);
    }

    std::optional<PackedKey> pack() override {
        if (window_ && !std::exchange(bound_, true)) ring_->bind_(window_.get(), remote_.rkey, bind_info_);
        return pack_key(remote_);
    }

    bool fence(Peer peer) noexcept override {
        if (!window_ && !registration_) return true;
        // A window is out of reach without its queue pair, but any on the device honours a registration.
        if (ring_ == nullptr) return window_ || withdraw();
        if (peer == Peer::holds_key) return false;
        if (peer == Peer::overdue && !std::exchange(quarantined_, true)) {
            device_->quarantine(remote_.rkey);
            ring_->quarantined_.push_back(remote_.rkey);
        }
        return withdraw();
    }

    // If the device refuses, the memory is still within the peer's reach.
    bool withdraw() noexcept { return try_destroy(window_) && try_destroy(registration_); }
    void on_queue_pair_gone() noexcept { ring_ = nullptr; }

private:
    void make_window(Region& region, MemoryRange memory, unsigned flags) {
        bind_info_ = {device_->registration_of(region), remote_.address, memory.size, flags};
        while (true) {
            window_.reset(ibv_alloc_mw(device_->domain(), IBV_MW_TYPE_2));
            if (!window_) device_failure(device_->name(), "make a memory window").raise();
            remote_.rkey = window_->rkey;
            for (int tries = 1; tries < key_variants; ++tries) {
                remote_.rkey = ibv_inc_rkey(remote_.rkey);
                if (!device_->quarantined(remote_.rkey)) return;
            }
            ring_->spent_windows_.push_back(std::move(window_));  // The device then gives another index.
        }
    }

    void register_alone(MemoryRange memory, unsigned flags) {
        if ((flags & IBV_ACCESS_REMOTE_WRITE) != 0) flags |= IBV_ACCESS_LOCAL_WRITE;
        for (int tries = 0; !registration_ || device_->quarantined(registration_->rkey); ++tries) {
            if (tries == key_variants)
                raise(Errc::device_error, "stalled peers hold every key that the device offers");
            registration_ = device_->register_memory(memory, flags);
        }
        remote_.rkey = registration_->rkey;
    }

    KeyRing* ring_;  // Null once the queue pair is gone.
    std::shared_ptr<Device> device_;
    WireKey remote_;
    Window window_;
    ibv_mw_bind_info bind_info_{};
    MemoryRegion registration_;
    bool bound_ = false;
    bool quarantined_ = false;
};

KeyRing::KeyRing(std::shared_ptr<Device> device, bool use_windows, Bind bind) noexcept
    : device_(std::move(device)), use_windows_(use_windows), bind_(std::move(bind)) {}

KeyRing::~KeyRing() { let_go_of_keys(); }

std::unique_ptr<ExportedKey> KeyRing::export_key(Region& region, MemoryRange memory, Access access,
                                                 bool has_atomics) {
    return std::make_unique<Key>(*this, region, memory, access, has_atomics);
}

// Destroying the queue pair is the fence, whether or not it halted. Windows that are bound to it go first.
bool KeyRing::shut_down(QueuePair& queue_pair) noexcept {
    static_cast<void>(queue_pair.halt());
    for (Key& key : keys_) key.withdraw();
    if (!queue_pair.destroy()) return false;
    let_go_of_keys();
    return true;
}

void KeyRing::let_go_of_keys() noexcept {
    while (!keys_.empty()) keys_.pop_front().on_queue_pair_gone();
    limit_quarantine(0);
}

void KeyRing::limit_quarantine(std::size_t count) noexcept {
    if (quarantined_.size() <= count) return;
    const auto kept = quarantined_.end() - static_cast<std::ptrdiff_t>(count);
    for (auto key = quarantined_.begin(); key != kept; ++key) device_->lift_quarantine(*key);
    quarantined_.erase(quarantined_.begin(), kept);
}

}  // namespace belay::detail::verbs
