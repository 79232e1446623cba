#include "transport/verbs/keys.hpp"

#include <atomic>

namespace belay::detail::verbs {

namespace {

// A key has 8 bits that change, and the rest is an index that the device reuses.
constexpr int key_variants = 256;
// ConnectX devices refuse to bind a longer window, and no attribute says so.
constexpr std::size_t longest_window = std::size_t{1} << 31;
constexpr Duration shortest_patience = std::chrono::milliseconds(100);

/// What a lease asks of its key.
struct Terms {
    Region& region;
    MemoryRange memory;
    unsigned remote_access;
    bool relaxed;
    std::size_t stripes;
};

const VerbsOptions& only_registrations() {
    static const VerbsOptions options{.memory_windows = false};
    return options;
}

unsigned remote_access(Access access, bool has_atomics) noexcept {
    unsigned flags = 0;
    if (access != Access::write) flags |= IBV_ACCESS_REMOTE_READ;
    if (access != Access::read) flags |= IBV_ACCESS_REMOTE_WRITE;
    if (access == Access::all && has_atomics) flags |= IBV_ACCESS_REMOTE_ATOMIC;
    return flags;
}

}  // namespace

class KeyRing::Key : public ExportedKey, public ListNode<Key> {
public:
    virtual void free_windows() noexcept {}
    void on_queue_pairs_gone() noexcept { ring = nullptr; }

protected:
    Key(KeyRing& ring, const Terms& terms) noexcept : ring(&ring), terms(terms) {
        ring.keys_.push_back(*this);
    }

    /// Registers the whole region, now or as the slow step.
    void register_region(Use use) {
        slow_step = ring->device_->slow_registration(terms.region, use);
        if (!slow_step) ring->device_->registration_of(terms.region, use);
    }
    /// `rkey` serves every queue pair.
    WireKey wire_key(std::uint32_t rkey) const noexcept {
        WireKey key{number_of(terms.memory.start), rkey, has_atomics ? 1U : 0U,
                    static_cast<std::uint32_t>(terms.stripes)};
        std::fill_n(key.stripe_rkeys.begin(), terms.stripes, rkey);
        return key;
    }

    KeyRing* ring;  // It is null once the queue pairs are gone.
    const Terms terms;
};

class KeyRing::WindowKey final : public Key {
public:
    using Bindings = std::vector<std::shared_ptr<Binding>>;

    WindowKey(KeyRing& ring, const Terms& terms, Bindings bindings) noexcept
        : Key(ring, terms), device_(ring.device_), bindings_(std::move(bindings)) {}
    ~WindowKey() override {
        for (const std::shared_ptr<Binding>& binding : bindings_) {
            binding->waiter = nullptr;
            if (!binding->bound) device_->keep_window(std::move(binding->window));
        }
    }
    void register_region() { Key::register_region({.relaxed = terms.relaxed}); }

    // A frame follows the bind on its own queue pair, but would overtake those on the others.
    bool ready() noexcept override {
        if (ring == nullptr) return true;
        if (!bindings_.front()->registration) {
            const std::shared_ptr<ibv_mr> whole =
                device_->share_registration(terms.region, {.relaxed = terms.relaxed});
            for (const std::shared_ptr<Binding>& binding : bindings_) {
                binding->range = {whole.get(), number_of(terms.memory.start), terms.memory.size,
                                  terms.remote_access};
                binding->registration = whole;
                binding->waiter = on_progress;
            }
            for (std::size_t index = 1; index < bindings_.size(); ++index)
                ring->queues_[index]->bind(bindings_[index]);
        }
        return is_settled();
    }

    std::optional<PackedKey> pack() override {
        if (!bindings_.front()->bound) ring->queues_.front()->bind_now(bindings_.front());
        WireKey key = wire_key(bindings_.front()->key);
        for (std::size_t index = 1; index < bindings_.size(); ++index)
            key.stripe_rkeys[index - 1] = bindings_[index]->key;
        return pack_key(key);
    }

    bool fence(Peer peer) noexcept override {
        if (ring == nullptr) return true;  // A window is out of reach without its queue pair.
        if (peer == Peer::holds_key) return false;
        return peer == Peer::overdue ? force() : invalidate();
    }

    void free_windows() noexcept override { static_cast<void>(try_free()); }

private:
    bool is_settled() const noexcept {
        return std::ranges::all_of(bindings_, [](const auto& binding) { return binding->unfinished == 0; });
    }

    // Earlier work that the peer does not take holds up a work request, and freeing its window would break
    // the queue pair.
    bool is_stuck() noexcept {
        const Loop& loop = ring->loop_;
        if (patience_ends_ == never)
            patience_ends_ = loop.deadline_after(std::max(loop.options().revoke_grace, shortest_patience));
        return loop.now() >= patience_ends_;
    }

    bool invalidate() noexcept {
        if (!std::exchange(invalidating_, true)) {
            for (std::size_t index = 0; index < bindings_.size(); ++index) {
                if (bindings_[index]->bound && bindings_[index]->window)
                    ring->queues_[index]->invalidate(bindings_[index]);
            }
        }
        return is_settled() || is_stuck();  // The peer has given its word.
    }

    // This asks the firmware, which waits for nobody.
    bool force() noexcept {
        if (!is_settled()) {
            if (is_stuck()) ring->disconnect_();
            return false;
        }
        if (!std::exchange(quarantined_, true)) {
            for (const std::shared_ptr<Binding>& binding : bindings_) ring->quarantine(binding->key);
        }
        return try_free();
    }

    // If the device refuses, the memory is still within the peer's reach.
    bool try_free() noexcept {
        bool freed = true;
        for (const std::shared_ptr<Binding>& binding : bindings_)
            freed = (!binding->bound || try_destroy(binding->window)) && freed;
        return freed;
    }

    std::shared_ptr<Device> device_;
    Bindings bindings_;  // There is one for each queue pair that may be used.
    TimePoint patience_ends_ = never;
    bool invalidating_ = false;
    bool quarantined_ = false;
};

class KeyRing::RegisteredKey final : public Key {
public:
    RegisteredKey(KeyRing& ring, const Terms& terms)
        : Key(ring, terms),
          is_slow_(!ring.is_raw() && is_slow_to_register(terms.region, terms.memory.size) &&
                   ring.device_->can_register(terms.memory.size)),
          state_(std::make_shared<State>(ring.device_)) {
        if (terms.memory.size == 0) return;
        const unsigned access =
            terms.remote_access | (terms.relaxed ? unsigned{IBV_ACCESS_RELAXED_ORDERING} : 0);
        take_step([state = state_, &region = terms.region, memory = terms.memory, access] {
            state->make(region, memory, access);
        });
    }

    std::optional<PackedKey> pack() override {
        rkey_ = state_->registration ? state_->registration->rkey : 0;
        return pack_key(wire_key(*rkey_));
    }

    // Any queue pair on the device honours a registration, so it has to go even when ours have.
    bool fence(Peer peer) noexcept override {
        if (terms.memory.size == 0) return true;
        if (ring != nullptr && peer == Peer::holds_key) return false;
        if (ring != nullptr && peer == Peer::overdue && rkey_)
            ring->quarantine(*std::exchange(rkey_, std::nullopt));
        if (!state_->undone && !state_->undoing.exchange(true))
            take_step([state = state_] { state->undo(); });
        return state_->undone;
    }

private:
    /// The steps share it with the key, and may run on other threads in either order.
    struct State {
        explicit State(std::shared_ptr<Device> device) noexcept : device(std::move(device)) {}

        void make(Region& region, MemoryRange memory, unsigned access) {
            const std::lock_guard lock(mutex);
            for (int tries = 0; !undone && (!registration || device->quarantined(registration->rkey));
                 ++tries) {
                if (tries == key_variants)
                    raise(Errc::device_error, "stalled peers hold every key that the device offers");
                registration = device->register_part(region, memory, access);
            }
        }
        // If the device refuses, the memory is still within the peer's reach.
        void undo() noexcept {
            const std::lock_guard lock(mutex);
            undone = try_destroy(registration);
            undoing = false;
        }

        std::shared_ptr<Device> device;
        std::mutex mutex;
        MemoryRegion registration;
        std::atomic<bool> undoing = false, undone = false;
    };

    template <class Step>
    void take_step(Step step) {
        if (!is_slow_) return step();
        slow_step = {std::move(step)};
    }

    const bool is_slow_;
    const std::shared_ptr<State> state_;
    std::optional<std::uint32_t> rkey_;  // It is set from when the peer may know it, until its quarantine.
};

class KeyRing::SharedKey final : public Key {
public:
    SharedKey(KeyRing& ring, const Terms& terms) : Key(ring, terms) { register_region(use()); }

    std::optional<PackedKey> pack() override {
        return pack_key(wire_key(ring->device_->registration_of(terms.region, use())->rkey));
    }

    bool fence(Peer peer) noexcept override {
        if (ring == nullptr || peer == Peer::released) return true;
        if (peer == Peer::overdue) ring->disconnect_();
        return false;
    }

private:
    Use use() const noexcept { return {terms.remote_access, terms.relaxed}; }
};

KeyRing::KeyRing(Loop& loop, std::shared_ptr<Device> device, const VerbsOptions& options,
                 std::function<void()> disconnect) noexcept
    : loop_(loop), device_(std::move(device)), options_(options), disconnect_(std::move(disconnect)) {}

KeyRing::KeyRing(Loop& loop, std::shared_ptr<Device> device)
    : KeyRing(loop, std::move(device), only_registrations(), nullptr) {}

Fence KeyRing::fence_for(const Region& region, std::size_t size) const noexcept {
    if (size == 0 || !device_->can_register(region.range().size)) return Fence::registration;
    return verbs_fence(options_, device_->can_bind_windows_to(region) && size <= longest_window);
}

std::unique_ptr<ExportedKey> KeyRing::export_key(Region& region, MemoryRange memory, Access access,
                                                 bool has_atomics) {
    device_->check_not_refused(region);
    // Relaxed writes may pass each other, so an abandoned one could land on a later one.
    const Terms terms{region, memory, remote_access(access, has_atomics),
                      options_.relaxed_ordering && access == Access::read,
                      memory.size >= smallest_striped && !queues_.empty() ? queues_.size() - 1 : 0};
    Fence fence = fence_for(region, memory.size);
    WindowKey::Bindings bindings;
    while (fence == Fence::window && bindings.size() <= terms.stripes) {
        bindings.push_back(take_window());
        if (!bindings.back()) fence = verbs_fence(options_, false);
    }

    std::unique_ptr<ExportedKey> key;
    if (fence == Fence::window) {
        auto by_window = std::make_unique<WindowKey>(*this, terms, std::move(bindings));
        by_window->register_region();
        key = std::move(by_window);
    } else if (fence == Fence::shared_key) {
        key = std::make_unique<SharedKey>(*this, terms);
    } else {
        key = std::make_unique<RegisteredKey>(*this, terms);
    }
    key->kind = fence;
    key->has_atomics = has_atomics;
    if (device_->attributes().atomic_cap != IBV_ATOMIC_GLOB) key->atomic_domain = device_.get();
    return key;
}

std::shared_ptr<Binding> KeyRing::take_window() {
    while (Window window = device_->take_window()) {
        std::uint32_t key = window->rkey;
        for (int tries = 1; tries < key_variants; ++tries) {
            key = ibv_inc_rkey(key);
            if (!device_->quarantined(key)) return std::make_shared<Binding>(Binding{std::move(window), key});
        }
        spent_windows_.push_back(std::move(window));  // The device then gives another index.
    }
    return nullptr;
}

void KeyRing::quarantine(std::uint32_t key) {
    device_->quarantine(key);
    quarantined_.push_back(key);
}

void KeyRing::free_windows() noexcept {
    for (Key& key : keys_) key.free_windows();
    for (WindowQueue* queue : queues_) queue->clear();
}

void KeyRing::on_queue_pairs_gone() noexcept {
    while (!keys_.empty()) keys_.pop_front().on_queue_pairs_gone();
    limit_quarantine(0);
}

void KeyRing::limit_quarantine(std::size_t count) noexcept {
    if (quarantined_.size() <= count) return;
    const auto kept = quarantined_.end() - static_cast<std::ptrdiff_t>(count);
    for (auto key = quarantined_.begin(); key != kept; ++key) device_->lift_quarantine(*key);
    quarantined_.erase(quarantined_.begin(), kept);
}

}  // namespace belay::detail::verbs
