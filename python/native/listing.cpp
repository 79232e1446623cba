#include "listing.hpp"

#include "buffer.hpp"

#include <belay/cuda.hpp>

#include <bit>
#include <map>

namespace belay::python {

namespace {

// By the power of two that bounds their size, and then by their start. A search for overlaps then has to look
// back only so far. The GIL guards it, and it is never destroyed, as a daemon thread may outlive the statics.
using Shelf = std::multimap<std::uintptr_t, std::weak_ptr<Listing>>;
std::map<std::size_t, Shelf>& shelves() {
    static auto* const all = new std::map<std::size_t, Shelf>;
    return *all;
}

}  // namespace

class Listing final : public NeedsGil {
public:
    Listing(Buffer buffer, bool writable)
        : whole(std::move(buffer)),
          range(AddressRange::of(whole)),
          writable(writable),
          entry(shelves()[std::bit_ceil(whole.size())].emplace(range.start, std::weak_ptr<Listing>())) {}
    ~Listing() override {
        const auto shelf = shelves().find(std::bit_ceil(whole.size()));
        shelf->second.erase(entry);
        if (shelf->second.empty()) shelves().erase(shelf);
    }

    Buffer part(AddressRange wanted) const {
        const std::uintptr_t start = std::max(wanted.start, range.start);
        return whole.slice(start - range.start, std::min(wanted.end, range.end) - start);
    }

    const Buffer whole;
    const AddressRange range;
    const bool writable;
    const Shelf::iterator entry;
};

namespace {

std::vector<std::shared_ptr<Listing>> overlapping(AddressRange range) {
    std::vector<std::shared_ptr<Listing>> found;
    for (const auto& [longest, shelf] : shelves()) {
        for (auto entry = shelf.upper_bound(range.start - std::min(range.start, longest));
             entry != shelf.end() && entry->first < range.end; ++entry) {
            std::shared_ptr<Listing> listing = entry->second.lock();
            if (listing && listing->range.end > range.start) found.push_back(std::move(listing));
        }
    }
    return found;
}

std::shared_ptr<Listing> containing(AddressRange range, bool writable) {
    for (std::shared_ptr<Listing>& listing : overlapping(range)) {
        if (listing->writable == writable && listing->range.start <= range.start &&
            range.end <= listing->range.end)
            return std::move(listing);
    }
    return nullptr;
}

}  // namespace

AddressRange AddressRange::of(const Buffer& buffer) {
    const Buffer never_busy = buffer.slice(0, 0);
    const void* const first = cuda::device_of(buffer) ? cuda::data(never_busy) : never_busy.bytes().data();
    const auto start = reinterpret_cast<std::uintptr_t>(first);
    return {start, start + buffer.size()};
}

std::shared_ptr<Listing> ensure_listed(const Buffer& buffer) {
    if (buffer.size() == 0) return nullptr;
    const bool writable = !is_read_only(buffer);
    if (std::shared_ptr<Listing> known = containing(AddressRange::of(buffer), writable)) return known;
    return add_listing(buffer, writable);
}

std::shared_ptr<Listing> add_listing(const Buffer& buffer, bool writable) {
    auto listing = share_without_gil<Listing>(buffer, writable);
    listing->entry->second = listing;
    return listing;
}

Buffer find_listed(AddressRange range, bool writable) {
    const std::shared_ptr<Listing> listing = containing(range, writable);
    return listing ? listing->part(range).with_owner(listing) : Buffer();
}

std::vector<Buffer> aliases_of(AddressRange range) {
    std::vector<Buffer> aliases;
    for (const std::shared_ptr<Listing>& listing : overlapping(range))
        aliases.push_back(listing->part(range));
    return aliases;
}

}  // namespace belay::python
