#include "memory/region.hpp"

#include "base/mapping.hpp"

namespace belay::detail {

namespace {

// Small objects from the heap are adopted for one message each, and a system call would dwarf their cost.
bool may_be_mapped_file(MemoryRange range) noexcept {
    return range.size >= page_size() || number_of(range.start) % page_size() == 0;
}

}  // namespace

Region::Region(MemoryRange range, Gpu* gpu, bool writable) noexcept
    : range_(range),
      gpu_(gpu),
      writable_(writable),
      may_shrink_(gpu == nullptr && may_be_mapped_file(range)) {
    ordinary_ = gpu == nullptr && writable && !may_shrink();
}

bool Region::probe(MemoryRange part) noexcept {
    // Asking what is mapped costs about as much as this many probes, and may end the need for them.
    constexpr std::uint32_t probes_before_asking = 1024;
    if (probes_.fetch_add(1, std::memory_order_relaxed) == probes_before_asking &&
        is_anonymous(host_bytes(range_)))
        may_shrink_.store(false, std::memory_order_relaxed);
    return part.size == 0 || !is_past_end_of_file(&host_bytes(part).back());
}

Region::~Region() {
    Registration* entry = registrations_.load(std::memory_order_acquire);
    while (entry != nullptr) delete std::exchange(entry, entry->next_);
}

Registration& Region::attach(std::unique_ptr<Registration> registration) noexcept {
    Registration* entry = registration.release();
    entry->next_ = registrations_.load(std::memory_order_relaxed);
    while (!registrations_.compare_exchange_weak(entry->next_, entry, std::memory_order_acq_rel)) {
    }
    return *entry;
}

}  // namespace belay::detail
