#pragma once

#include <belay/detail/memory_range.hpp>
#include <belay/detail/recycler.hpp>

#include <functional>
#include <map>

namespace belay::detail {

/// Counts, for every address, how much abandoned work may read it and how much may write it.
class BusyMap {
public:
    /// `change` is 1 to add the work, and -1 to remove what was added.
    void count(MemoryRange range, bool writes, int change);
    /// Whether an access that `writes`, or only reads, has to be refused.
    bool conflicts(MemoryRange range, bool writes) const noexcept;
    bool empty() const noexcept { return steps_.empty(); }

private:
    struct Users {
        int readers = 0, writers = 0;
        bool operator==(const Users&) const = default;
    };
    // Each entry holds from its address up to the next entry's.
    using Steps = std::map<VirtualAddress, Users, std::less<>,
                           RecyclingAllocator<std::pair<const VirtualAddress, Users>>>;

    Users before(Steps::const_iterator step) const noexcept;
    Steps::iterator split_at(VirtualAddress address);

    Steps steps_;
};

}  // namespace belay::detail
