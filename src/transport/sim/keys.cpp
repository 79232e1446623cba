#include "transport/sim/keys.hpp"

#include <algorithm>

namespace belay::detail::sim {

class Keys::Key final : public ExportedKey {
public:
    Key(Keys& keys, WireKey key, Ref<RefCounted> keeper) noexcept
        : keeper_(std::move(keeper)), keys_(keys), key_(key) {
        has_atomics = true;
    }

    std::optional<PackedKey> pack() override { return pack_key(key_); }

    bool fence(Peer peer) noexcept override {
        if (keys_.fencing == Fencing::impossible) return false;
        if (keys_.fencing == Fencing::sometimes_slow &&
            (peer == Peer::holds_key || keys_.world_.random.one_in(8)))
            return false;
        if (peer == Peer::released) {
            keys_.windows_.erase(key_.number);
        } else {
            keys_.windows_[key_.number].forced = true;
        }
        return true;
    }

private:
    Ref<RefCounted> keeper_;
    Keys& keys_;
    WireKey key_;
};

std::unique_ptr<ExportedKey> Keys::export_key(MemoryRange memory, Oracle::Ticket ticket,
                                              Ref<RefCounted> keeper) {
    windows_.emplace(next_key_, Window{memory, ticket});
    return std::make_unique<Key>(*this, WireKey{next_key_++, number_of(memory.start)}, std::move(keeper));
}

bool Keys::serve(Packet& access) {
    const auto entry = windows_.find(access.key);
    if (entry == windows_.end()) {
        world_.report_violation("a device used a key that its worker had given up");
        return false;
    }
    const Window& window = entry->second;
    if (window.forced) return false;

    const Bytes memory = dma(window.memory.part(access.extent.remote, access.extent.size));
    const bool writes = access.verb != Verb::read;
    if (!world_.oracle.permits(window.ticket, memory, writes,
                               writes ? "wrote, for a peer," : "read, for a peer,"))
        return false;
    if (access.verb == Verb::read) {
        access.bytes.assign(memory.begin(), memory.end());
    } else if (access.verb == Verb::write) {
        std::ranges::copy(std::exchange(access.bytes, {}), memory.begin());
    } else {
        access.value = apply_atomic(access.verb, memory.data(), access.value, access.desired);
    }
    return true;
}

}  // namespace belay::detail::sim
