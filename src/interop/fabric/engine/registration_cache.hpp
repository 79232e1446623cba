#pragma once

#include "interop/fabric/engine/endpoint.hpp"

#include <list>

namespace belay::fabric::detail {

/// The service's own registrations: storage that was registered ahead, and a cache of the rest, from which
/// the least recently used goes first. Any thread may call it.
///
/// Memory is registered whether or not the provider asks for FI_MR_LOCAL, so that all providers behave alike.
class RegistrationCache : Immovable {
    enum class Kind { storage, cached, retired };
    using Holders = std::list<ConstBytes>;  // Each element is the bytes that one transfer uses.

    struct Entry : ListNode<Entry> {
        Registration registration;
        void* descriptor;
        ConstBytes memory;
        Use use;
        Kind kind;
        Holders holders;
        const void* owner = nullptr;                    // It tells storage over the same bytes apart.
        std::vector<std::shared_ptr<void>> kept_alive;  // This memory must outlast the registration.
    };

public:
    struct Release {
        void operator()(Entry* entry) const noexcept { cache->release(*entry, holder); }
        RegistrationCache* cache;
        Holders::iterator holder;
    };
    /// Keeps a registration from being evicted, and an invalidate() of its own bytes waiting.
    using Hold = std::unique_ptr<Entry, Release>;

    RegistrationCache(Endpoint& endpoint, const Options& options) noexcept
        : endpoint_(endpoint),
          // A device pins the pages that were mapped at the time, and nothing tells us when they are
          // unmapped.
          max_entries_(options.cache_on_devices || !endpoint.provider().in_hardware() ? options.cache_entries
                                                                                      : 0),
          max_bytes_(options.cache_bytes) {}

    void add_storage(ConstBytes storage, Use use, const void* owner = nullptr);
    /// Drops what `owner` added, and what is cached of it, without waiting. A registration that cannot be
    /// closed yet keeps a copy of `memory`, and lets go of it under the cache's lock.
    void remove_storage(ConstBytes storage, const void* owner, const std::shared_ptr<void>& memory);
    /// Unless it `may_cache`, a new registration is closed when the Hold goes.
    Hold acquire(ConstBytes memory, Use use, bool may_cache);
    /// Returns false if some of `memory` is still held after `limit`, or the provider keeps it registered.
    /// Its registrations are not used again either way.
    bool invalidate(ConstBytes memory, Duration limit);
    /// Deregisters everything, held or not.
    void close() noexcept;
    /// Says that what is held now will never be released, so that invalidate() does not wait for it.
    void stop_waiting() noexcept;
    CacheStats stats() const;

private:
    Entry& add(ConstBytes memory, Use use, Kind kind);
    Entry* find_overlapping(ConstBytes memory, auto matches);
    void release(Entry& entry, Holders::iterator holder) noexcept;
    bool retire(Entry& entry) noexcept;
    void trim_to(std::size_t entries, std::size_t bytes) noexcept;

    Endpoint& endpoint_;
    const std::size_t max_entries_, max_bytes_;

    mutable std::mutex mutex_;
    std::condition_variable released_;
    std::multimap<std::uintptr_t, Entry> entries_;
    List<Entry> evictable_;    // The least recently used is first.
    std::size_t longest_ = 0;  // No entry is longer, which bounds a search.
    CacheStats stats_;
    bool waiting_stopped_ = false;
};

}  // namespace belay::fabric::detail
