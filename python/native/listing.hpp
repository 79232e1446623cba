// C++ adopts memory once, and slices it. Python passes arrays, and views of them, to any call. So that those
// share their busy ranges and their registrations, all memory that Python has is listed by its address.
#pragma once

#include "deferred.hpp"

#include <belay/buffer.hpp>

#include <vector>

namespace belay::python {

/// Keeps some memory listed. Only its last owner may do without the GIL.
class Listing;

struct AddressRange {
    static AddressRange of(const Buffer& buffer);

    std::uintptr_t start, end;
};

std::shared_ptr<Listing> add_listing(const Buffer& buffer, bool writable);
/// Returns the listing that has all of `buffer`, which it makes if there is none.
std::shared_ptr<Listing> ensure_listed(const Buffer& buffer);
/// Returns an empty handle unless one listing has all of `range`, and is as writable.
Buffer find_listed(AddressRange range, bool writable);
/// Returns what each listing has of `range`. Arrays that only partly overlap are separate adoptions.
std::vector<Buffer> aliases_of(AddressRange range);

}  // namespace belay::python
