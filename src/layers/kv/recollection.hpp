#pragma once

#include "layers/kv/ticket.hpp"

#include <cstdint>
#include <list>
#include <map>

namespace belay::detail::kv {

/// What an engine knows of grants that are not live. It forgets the oldest.
class Recollection {
public:
    struct Note {
        std::uint32_t end = 0;     ///< `grant_revoked` or `grant_expired`, or zero if it has yet to be made.
        std::size_t declines = 0;  ///< Those that came early.
    };

    explicit Recollection(std::size_t capacity) noexcept : capacity_(capacity) {}

    std::size_t size() const noexcept { return notes_.size(); }
    Note find(const GrantId& id) const {
        const auto found = notes_.find(id);
        return found != notes_.end() ? found->second.note : Note{};
    }
    Note take(const GrantId& id) {
        const auto found = notes_.extract(id);
        if (!found) return {};
        ages_.erase(found.mapped().age);
        return found.mapped().note;
    }
    void put(const GrantId& id, Note note) {
        take(id);
        notes_.emplace(id, Entry{note, ages_.insert(ages_.end(), id)});
        if (notes_.size() > capacity_) take(GrantId(ages_.front()));
    }

private:
    struct Entry {
        Note note;
        std::list<GrantId>::iterator age;
    };

    std::size_t capacity_;
    std::map<GrantId, Entry> notes_;
    std::list<GrantId> ages_;
};

}  // namespace belay::detail::kv
