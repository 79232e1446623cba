#include "transport/sim/keys.hpp"

#include <algorithm>
#include <cstring>

namespace belay::detail::sim {

class Keys::Key final : public Exposure {
public:
    Key(Keys& keys, std::uint64_t number, Ref<RefCounted> keeper) noexcept
        : keeper_(std::move(keeper)), keys_(keys), number_(number) {}

    std::optional<NativeKey> hand_out() override {
        NativeKey key{};
        std::memcpy(key.data(), &number_, sizeof number_);
        return key;
    }

    bool fence(Peer peer) noexcept override {
        if (!keys_.link_stopped_ && (peer == Peer::holds_key || keys_.world_.dice.one_in(8))) return false;
        if (peer == Peer::let_go) {
            keys_.windows_.erase(number_);
        } else {
            keys_.windows_[number_].forced = true;
        }
        return true;
    }

    bool has_atomics() const noexcept override { return true; }

private:
    Ref<RefCounted> keeper_;
    Keys& keys_;
    std::uint64_t number_;
};

std::unique_ptr<Exposure> Keys::expose(Bytes memory, Ref<RefCounted> keeper) {
    windows_.emplace(next_key_, Window{memory, world_.oracle.newest_hold()});
    return std::make_unique<Key>(*this, next_key_++, std::move(keeper));
}

bool Keys::serve(Packet& access) {
    const auto entry = windows_.find(access.key);
    if (entry == windows_.end()) {
        world_.object("a device used a key that its worker had given up");
        return false;
    }
    const Window& window = entry->second;
    if (window.forced) return false;

    const Bytes memory(window.memory.data() + access.extent.remote, access.extent.size);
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
