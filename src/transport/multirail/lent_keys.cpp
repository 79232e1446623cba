#include "transport/multirail/lent_keys.hpp"

#include "base/log.hpp"

#include <algorithm>

namespace belay::detail::multirail {

namespace {

// A rail that is this far behind with its keys gets no more that are unasked.
constexpr std::size_t most_unasked_keys = 1024;
// A borrower wants each key once at a time. This many of them may be of leases that have gone.
constexpr std::size_t most_stale_wants = std::size_t{1} << 16;

}  // namespace

class LentKeys::Exported final : public ExportedKey, public ListNode<Exported>, Runnable {
public:
    Exported(LentKeys& keys, Region& region, MemoryRange memory, Access access)
        : keys_(&keys), region_(region), memory_(memory), access_(access) {
        if (keys.members_.up() != 0) export_first(first_member());
        keys.keys_.push_back(*this);
    }
    ~Exported() override { forget_grant(); }

    void on_bond_gone() noexcept { keys_ = nullptr; }

    // Later keys do not hold the grant up.
    bool ready() noexcept override {
        return id_ != 0 || parts_.empty() || parts_.front().member == nullptr || parts_.front().key->ready();
    }

    std::optional<PackedKey> pack() override {
        if (keys_ == nullptr) return std::nullopt;
        forget_grant();
        id_ = ++keys_->last_id_;
        keys_->granted_.emplace(id_, this);
        for (Member& member : keys_->members_) {
            const bool needed = part_on(member) != nullptr || memory_.size >= keys_->stripes_.smallest_lease;
            if (needed && member.is_up() && keys_->owed_[member.index].size() < most_unasked_keys)
                owe(member);
        }
        return pack_key(
            GrantedKey{id_, number_of(memory_.start), atomic_rail_, has_atomics ? atomic_generation_ : 0});
    }

    /// Returns none if the key is not ready. It is then owed again once it is.
    std::optional<Key> frame_for(Member& member) {
        Key frame{.result = fencing_ ? Key::Result::revoked : Key::Result::failed, .id = id_};
        if (fencing_) return frame;
        Part* part = part_on(member);
        if (part == nullptr) part = &export_later(member);
        if (!part->key || part->failed) return frame;
        part->owed = part->registering || !part->key->ready();
        if (part->owed) return std::nullopt;
        const std::optional<PackedKey> packed = part->key->pack();
        if (!packed) return frame;
        return Key{.distance = static_cast<std::uint16_t>(member.rail->distance_to(region_)),
                   .id = id_,
                   .key = *packed};
    }

    void on_halted(const Member& member) noexcept {
        Part* const part = part_on(member);
        if (part == nullptr) return;
        part->member = nullptr;
        if (std::exchange(part->registering, false)) part->key->slow_step = {};
        if (member.index == atomic_rail_) has_atomics = false;
        loop().schedule(*this);
    }

    void on_slow_step_over(bool succeeded) noexcept override {
        for (Part& part : parts_) {
            if (!std::exchange(part.stepping, false)) continue;
            part.failed = part.registering && !succeeded;
            part.registering = false;
        }
        if (keys_ != nullptr) loop().schedule(*this);
    }

    bool fence(Peer peer) noexcept override {
        if (!std::exchange(fencing_, true)) stop_registering();
        std::erase_if(parts_, [&](const Part& part) {
            if (!part.key || part.key->fence(part.member != nullptr ? peer : Peer::overdue)) return true;
            add_slow_step(std::exchange(part.key->slow_step, {}));
            return false;
        });
        return parts_.empty();
    }

private:
    /// The key to one rail.
    struct Part {
        Member* member;                    // It is null once this end has halted the link.
        std::unique_ptr<ExportedKey> key;  // It is null if it could not be made.
        bool registering = false;          // Its first slow step is not over.
        bool stepping = false;             // The lease has its slow step.
        bool failed = false;
        bool owed = false;
    };

    Loop& loop() const noexcept { return keys_->members_.loop; }
    Part* part_on(const Member& member) noexcept {
        const auto part = std::ranges::find(parts_, &member, &Part::member);
        return part != parts_.end() ? &*part : nullptr;
    }
    void forget_grant() noexcept {
        if (keys_ != nullptr && id_ != 0) keys_->granted_.erase(id_);
    }
    void owe(Member& member) {
        keys_->owed_[member.index].push_back(KeyId{id_});
        keys_->send(member);
    }

    // All connections that lend one word for atomics must choose the same device, whatever their homes are.
    Member& first_member() const noexcept {
        Members& members = keys_->members_;
        Member* first = &members.preferred(members.up());
        for (Member& member : members) {
            if (access_ == Access::all && member.is_up() && member.own_port < first->own_port)
                first = &member;
        }
        return *first;
    }

    // The lease sees to this one as it would to the key of a single rail. Only it has atomics, as those of
    // two devices are not atomic against each other.
    void export_first(Member& member) {
        std::unique_ptr<ExportedKey> key = member.rail->export_key(region_, memory_, access_);
        key->on_progress = this;
        slow_step = std::exchange(key->slow_step, {});
        kind = key->kind;
        has_atomics = key->has_atomics;
        atomic_domain = key->atomic_domain;
        atomic_rail_ = member.index;
        atomic_generation_ = member.generation;
        parts_.push_back({&member, std::move(key)});
    }

    Part& export_later(Member& member) {
        Part& part = parts_.emplace_back(Part{&member, nullptr});
        try {
            part.key = member.rail->export_key(region_, memory_,
                                               access_ == Access::all ? Access::read_write : access_);
            part.key->on_progress = this;
            part.registering = static_cast<bool>(part.key->slow_step);
            if (part.registering) loop().schedule(*this);
        } catch (const Exception& exception) {
            log(LogLevel::warning, "a lease does without {}: {}", member.stats.device,
                cause_of(exception.error()));
        }
        return part;
    }

    // A key has made progress, or a rail has gone.
    void run() override {
        if (!fencing_ && keys_ != nullptr) {
            std::erase_if(parts_, [](const Part& part) {
                return part.member == nullptr && !part.stepping &&
                       (!part.key || part.key->fence(Peer::overdue));
            });
            take_next_slow_step();
            for (Member& member : keys_->members_) {
                Part* const part = part_on(member);
                if (part != nullptr && !part->registering && std::exchange(part->owed, false)) owe(member);
            }
        }
        if (keys_ != nullptr && on_progress != nullptr) loop().schedule(*on_progress);
    }

    // The lease runs them one at a time, as only it can hold the memory meanwhile.
    void take_next_slow_step() noexcept {
        const auto is_due = [](const Part& part) { return part.key && part.key->slow_step; };
        const auto part = std::ranges::find_if(parts_, is_due);
        if (part == parts_.end() || std::ranges::any_of(parts_, &Part::stepping)) return;
        part->stepping = true;
        slow_step = std::exchange(part->key->slow_step, {});
    }

    // A borrower that waits for a key will not let go of the lease until it hears that there is none.
    void stop_registering() noexcept {
        for (Part& part : parts_) {
            if (part.registering) (part.stepping ? slow_step : part.key->slow_step) = {};
            if (part.owed && part.member != nullptr && keys_ != nullptr) owe(*part.member);
        }
    }

    void add_slow_step(SlowStep step) {
        if (!step) return;
        slow_step = {[earlier = std::move(slow_step.run), later = std::move(step.run)] {
            if (earlier) earlier();
            later();
        }};
    }

    LentKeys* keys_;  // It is null once the bond has gone.
    Region& region_;
    MemoryRange memory_;
    Access access_;
    RecycledVector<Part> parts_;
    KeyId id_ = 0;  // That of the last grant.
    std::uint32_t atomic_rail_ = 0;
    Generation atomic_generation_ = 0;
    bool fencing_ = false;
};

LentKeys::~LentKeys() {
    for (Exported& key : keys_) key.on_bond_gone();
}

std::unique_ptr<ExportedKey> LentKeys::export_key(Region& region, MemoryRange memory, Access access) {
    return std::make_unique<Exported>(*this, region, memory, access);
}

void LentKeys::on_wanted(const Member& member, KeyId id) {
    Queue<KeyId>& owed = owed_[member.index];
    require(owed.size() < (2 * granted_.size()) + most_stale_wants, "the peer wants too many keys");
    owed.push_back(KeyId{id});
}

void LentKeys::send(Member& member) {
    Queue<KeyId>& owed = owed_[member.index];
    while (!owed.empty() && member.can_send()) {
        const KeyId id = owed.front();
        owed.pop_front();
        const auto key = granted_.find(id);
        const std::optional<Key> frame = key != granted_.end()
                                             ? key->second->frame_for(member)
                                             : Key{.result = Key::Result::revoked, .id = id};
        if (frame) members_.send(member, bytes_of(*frame));
    }
}

void LentKeys::on_halted(const Member& member) noexcept {
    owed_[member.index].clear();
    for (Exported& key : keys_) key.on_halted(member);
}

}  // namespace belay::detail::multirail
