#include "transport/multirail/borrowed_keys.hpp"

#include <algorithm>

namespace belay::detail::multirail {

namespace {

// One that is dropped is asked for when it is needed.
constexpr std::size_t most_early_keys = 4096;

}  // namespace

BorrowedKey::BorrowedKey(BorrowedKeys& keys, const GrantedKey& granted, std::size_t size) noexcept
    : RemoteKey(granted.address, !keys.members_[granted.atomic_rail].has_retired(granted.atomic_generation)),
      granted(granted),
      size(size),
      keys_(&keys) {}

BorrowedKey::~BorrowedKey() {
    if (keys_ != nullptr) keys_->keys_.erase(granted.id);
}

const BorrowedKey::Part& BorrowedKey::part_on(const Member& member) const noexcept {
    return *std::ranges::find(parts_, member.index, &Part::rail);
}

BorrowedKeys::~BorrowedKeys() {
    for (const auto& [id, key] : keys_) key->keys_ = nullptr;
}

std::unique_ptr<RemoteKey> BorrowedKeys::import_key(const PackedKey& packed, std::size_t size) {
    const auto granted = load_unaligned<GrantedKey>(packed.data());
    require(granted.id > last_id_ && granted.atomic_rail < members_.size(), "a grant's key is malformed");
    last_id_ = granted.id;
    auto key = std::make_unique<BorrowedKey>(*this, granted, size);
    keys_.emplace(granted.id, key.get());
    for (; !early_.empty() && early_.begin()->first <= last_id_; early_.erase(early_.begin())) {
        const auto& [rail, frame] = early_.begin()->second;
        if (frame.id == granted.id && members_[rail].is_up()) add(*key, members_[rail], frame);
    }
    return key;
}

void BorrowedKeys::want(const BorrowedKey& key, RailMask rails) {
    rails &= ~(key.refused | key.wanted_);
    if (rails == 0) return;
    keys_.at(key.granted.id)->wanted_ |= rails;
    for (Member& member : members_) {
        if ((rails & member.bit()) == 0) continue;
        wants_[member.index].push_back(KeyId{key.granted.id});
        send(member);
    }
}

void BorrowedKeys::send(Member& member) {
    for (Queue<KeyId>& wants = wants_[member.index]; !wants.empty() && member.can_send(); wants.pop_front()) {
        if (keys_.contains(wants.front())) members_.send(member, bytes_of(WantKey{.id = wants.front()}));
    }
}

void BorrowedKeys::on_key(Member& member, const Key& frame) {
    if (const auto known = keys_.find(frame.id); known != keys_.end())
        return add(*known->second, member, frame);
    if (frame.id > last_id_ && early_.size() < most_early_keys)
        early_.emplace(frame.id, Early{member.index, frame});
}

void BorrowedKeys::add(BorrowedKey& key, Member& member, const Key& frame) {
    const bool granted = frame.result == Key::Result::granted;
    key.wanted_ &= ~member.bit();
    key.revoked = key.revoked || frame.result == Key::Result::revoked;
    if (granted && (key.held & member.bit()) == 0) {
        if (std::unique_ptr<RemoteKey> part = member.rail->import_key(frame.key, key.size)) {
            key.parts_.push_back(
                {member.index, std::min<unsigned>(frame.distance, farthest), std::move(part)});
            key.held |= member.bit();
        }
    }
    (granted && (key.held & member.bit()) != 0 ? key.fresh : key.refused) |= member.bit();
}

void BorrowedKeys::on_retired(const Member& member) noexcept {
    wants_[member.index].clear();
    std::erase_if(early_, [&](const auto& entry) { return entry.second.rail == member.index; });
    for (const auto& [id, key] : keys_) {
        for (RailMask* rails : {&key->held, &key->refused, &key->wanted_}) *rails &= ~member.bit();
        key->fresh = 0;
        std::erase_if(key->parts_, [&](const BorrowedKey::Part& part) { return part.rail == member.index; });
        if (key->granted.atomic_rail == member.index && member.has_retired(key->granted.atomic_generation))
            key->has_atomics = false;
    }
}

}  // namespace belay::detail::multirail
