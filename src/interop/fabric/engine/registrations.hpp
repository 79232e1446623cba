#pragma once

#include "interop/fabric/backend.hpp"
#include "interop/fabric/engine/endpoint.hpp"

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>

namespace belay::fabric::detail {

/// The service's own registered memory: storage that was registered ahead, and a cache of the rest, from
/// which the least recently used goes first. Any thread may call it.
///
/// Memory is registered whether or not the provider asks for FI_MR_LOCAL, so that all behave alike.
class Registrations : Pinned {
    struct Entry;
    using Holders = std::list<ConstBytes>;  // the bytes that each one uses

public:
    struct Release {
        void operator()(Entry* entry) const noexcept { owner->release(*entry, holder); }
        Registrations* owner;
        Holders::iterator holder;
    };
    /// Keeps a registration from being evicted, and an invalidate() of its own bytes waiting.
    using Hold = std::unique_ptr<Entry, Release>;

    Registrations(Endpoint& endpoint, const Options& options) noexcept
        : endpoint_(endpoint), max_entries_(options.cache_entries), max_bytes_(options.cache_bytes) {}

    void add_storage(ConstBytes storage, Use use);
    /// Unless it `may_cache`, a new registration goes with the Hold. Errors: those of
    /// Endpoint::register_memory.
    Hold acquire(ConstBytes memory, Use use, bool may_cache);
    static void* descriptor(const Hold& hold) noexcept { return hold->descriptor; }

    /// False if some of `memory` is still held after `limit`. Its registrations are not used again either
    /// way.
    bool invalidate(ConstBytes memory, Duration limit);
    /// Deregisters everything, held or not.
    void close() noexcept;
    /// What is held now will never be released, so invalidate() no longer waits.
    void give_up() noexcept;

    CacheStats stats() const;

private:
    using Index = std::multimap<std::uintptr_t, Entry*>;
    enum class Kind { storage, cached, retired };

    struct Entry {
        Region region;
        void* descriptor;
        std::uintptr_t begin, end;
        Use use;
        Kind kind;
        Holders holders{};
        Index::iterator in_index{};
        std::list<Entry>* list = nullptr;
        std::list<Entry>::iterator in_list{};
    };

    Entry& add(ConstBytes memory, Use use, Kind kind);
    Region register_making_room(ConstBytes memory, Use use);
    template <class Predicate>
    Entry* find_overlapping(ConstBytes memory, Predicate matches) const;
    void release(Entry& entry, Holders::iterator holder) noexcept;
    void retire(Entry& entry) noexcept;
    static void move_to(std::list<Entry>& list, Entry& entry) noexcept;
    void trim_to(std::size_t entries, std::size_t bytes) noexcept;

    Endpoint& endpoint_;
    const std::size_t max_entries_, max_bytes_;

    mutable std::mutex mutex_;
    std::condition_variable released_;
    std::list<Entry> evictable_;  // least recently used first
    std::list<Entry> kept_;       // storage, and whatever is held
    Index index_;                 // all of both, by their first address
    std::size_t longest_ = 0;     // no entry is longer, which bounds a search of the index
    CacheStats stats_;
    bool given_up_ = false;
};

}  // namespace belay::fabric::detail
