#pragma once

#include "base/queue.hpp"
#include "transport/multirail/members.hpp"

#include <unordered_map>

namespace belay::detail::multirail {

/// The keys to this end's memory. A lease has a key of its own to each rail that it is used on, and is fenced
/// once all of them are. Each key travels on its own rail: unasked with the grant, or later if the borrower
/// wants it, as it does when a rail has rejoined or its own has failed.
class LentKeys : Immovable {
public:
    LentKeys(Members& members, Stripes stripes)
        : members_(members), stripes_(stripes), owed_(members.size()) {}
    ~LentKeys();

    /// As Rail::export_key().
    std::unique_ptr<ExportedKey> export_key(Region& region, MemoryRange memory, Access access);

    void on_wanted(const Member& member, KeyId id);
    /// Sends the keys that `member` has room for.
    void send(Member& member);
    /// This end has halted the member, and its link is about to go.
    void on_halted(const Member& member) noexcept;

private:
    class Exported;

    Members& members_;
    Stripes stripes_;
    List<Exported> keys_;
    std::unordered_map<KeyId, Exported*, std::hash<KeyId>, std::equal_to<>,
                       RecyclingAllocator<std::pair<const KeyId, Exported*>>>
        granted_;
    KeyId last_id_ = 0;
    std::vector<Queue<KeyId>> owed_;  // By rail.
};

}  // namespace belay::detail::multirail
