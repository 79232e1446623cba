#include "memory/region.hpp"

namespace belay::detail {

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
