#pragma once

#include "base/queue.hpp"
#include "transport/multirail/members.hpp"

#include <map>

namespace belay::detail::multirail {

class BorrowedKeys;

/// A lease's keys, for those rails that the owner has sent one for.
class BorrowedKey final : public RemoteKey {
public:
    struct Part {
        std::uint32_t rail;
        unsigned distance;  ///< From the owner's device to the memory.
        std::unique_ptr<RemoteKey> key;
    };

    BorrowedKey(BorrowedKeys& keys, const GrantedKey& granted, std::size_t size) noexcept;
    ~BorrowedKey() override;

    /// The member must be among `held`.
    const Part& part_on(const Member& member) const noexcept;

    const GrantedKey granted;
    const std::size_t size;
    RailMask held = 0, refused = 0;
    /// Those that the owner has sent since a rail last failed. Only these serve during a failover, as a
    /// recall may have been stuck on that rail for so long that the keys have been withdrawn.
    RailMask fresh = 0;
    bool revoked = false;  ///< The owner makes no more keys, as the lease has ended.

private:
    friend class BorrowedKeys;

    BorrowedKeys* keys_;  // It is null once the bond has gone.
    RailMask wanted_ = 0;
    RecycledVector<Part> parts_;
};

/// The keys to the peer's memory.
class BorrowedKeys : Immovable {
public:
    explicit BorrowedKeys(Members& members) : members_(members), wants_(members.size()) {}
    ~BorrowedKeys();

    /// As Rail::import_key().
    std::unique_ptr<RemoteKey> import_key(const PackedKey& packed, std::size_t size);
    /// Asks for the keys to those of `rails` that it is not waiting for already. They must be up.
    void want(const BorrowedKey& key, RailMask rails);

    /// Sends the wants that `member` has room for.
    void send(Member& member);
    void on_key(Member& member, const Key& frame);
    /// Both ends have halted the member, so its keys are of no more use.
    void on_retired(const Member& member) noexcept;

private:
    friend class BorrowedKey;
    struct Early {
        std::uint32_t rail;
        Key frame;
    };

    static void add(BorrowedKey& key, Member& member, const Key& frame);

    template <class Value>
    using Allocator = RecyclingAllocator<std::pair<const KeyId, Value>>;

    Members& members_;
    std::map<KeyId, BorrowedKey*, std::less<>, Allocator<BorrowedKey*>> keys_;
    std::multimap<KeyId, Early, std::less<>, Allocator<Early>> early_;  // These came before their grants.
    KeyId last_id_ = 0;
    std::vector<Queue<KeyId>> wants_;  // By rail.
};

}  // namespace belay::detail::multirail
