#include "memory/huge_pages.hpp"

#include "base/mapping.hpp"
#include "base/signals.hpp"

#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

namespace belay::detail {

namespace {

constexpr Duration first_look = std::chrono::milliseconds(20), slowest_look = std::chrono::seconds(5);
// The kernel refuses while it has a reference of its own to a page, or no huge page free.
constexpr std::uint8_t most_tries = 4;

// The kernel would collapse even for a site that has turned huge pages off for all memory.
bool site_allows_huge_pages() {
    const std::string policy = huge_page_policy("enabled");
    return !policy.empty() && policy != "never";
}

bool is_resident(VirtualAddress start, std::size_t size) noexcept {
    std::array<unsigned char, huge_page_size / (4 * kibibyte)> pages{};
    return mincore(opaque_pointer(start), size, pages.data()) == 0 &&
           std::ranges::all_of(std::span(pages).first(size / page_size()), [](int page) { return page & 1; });
}

// Returns whether it failed in a way that may pass.
bool fails_to_collapse(VirtualAddress huge_page) noexcept {
    return madvise(opaque_pointer(huge_page), huge_page_size, MADV_COLLAPSE) != 0 && errno != EINVAL;
}

}  // namespace

void fault_in_huge_pages(const Region& region, MemoryRange part) {
    if (!region.file() || part.size < huge_page_size || !site_allows_huge_pages()) return;
    VirtualAddress page{round_up(number_of(part.start), huge_page_size)};
    for (; page + huge_page_size <= part.end(); page = page + huge_page_size) {
        // The kernel fills the holes, but needs one page to start from.
        madvise(opaque_pointer(page), 1, MADV_POPULATE_WRITE);
        fails_to_collapse(page);
    }
}

void Collapser::Watched::measure() noexcept {
    struct stat status{};
    fstat(slab->file()->descriptor.get(), &status);
    const std::size_t before =
        std::exchange(resident, static_cast<std::size_t>(status.st_blocks) * S_BLKSIZE);
    const bool was_filling = std::exchange(filling, resident != before);
    due = due || (was_filling && !filling && resident >= huge_page_size);
}

void Collapser::Watched::collapse(const std::stop_token& stop) noexcept {
    bool refused = false;
    for (std::size_t page = 0; page < tries_left.size() && !stop.stop_requested(); ++page) {
        const VirtualAddress start = slab->range().start + (page * huge_page_size);
        // Most of a slab may be untouched, which its first small page tells much sooner.
        if (tries_left[page] == 0 || !is_resident(start, page_size()) || !is_resident(start, huge_page_size))
            continue;
        tries_left[page] = fails_to_collapse(start) ? tries_left[page] - 1 : 0;
        refused = refused || tries_left[page] != 0;
    }
    due = refused;
}

void Collapser::watch(const Region& slab) noexcept try {
    if (!slab.file() || loop_.environment() != nullptr || !site_allows_huge_pages()) return;
    if (std::ranges::count(watched_, &slab, &Watched::slab) == 0)
        watched_.push_back({&slab, std::vector(slab.range().size / huge_page_size, most_tries)});
    interval_ = first_look;
    // Slabs that came one after another would otherwise put the look off for ever.
    if (timer_.deadline() > loop_.now() + interval_) loop_.start_after(timer_, interval_);
} catch (const std::bad_alloc&) {  // The slab keeps its small pages.
}

void Collapser::forget(const Region& slab) noexcept {
    watched_.remove_if([&](const Watched& each) { return each.slab == &slab; });
}

void Collapser::stop() noexcept {
    timer_.stop();
    thread_ = {};
}

void Collapser::look() {
    if (is_collapsing()) return loop_.start_after(timer_, interval_);
    thread_ = {};
    std::erase_if(watched_, [](const Watched& each) { return std::ranges::max(each.tries_left) == 0; });
    if (watched_.empty()) return;
    for (Watched& each : watched_) each.measure();
    start_collapsing();
    if (std::ranges::none_of(watched_, &Watched::filling)) interval_ = std::min(2 * interval_, slowest_look);
    loop_.start_after(timer_, interval_);
}

void Collapser::start_collapsing() noexcept try {
    std::vector<Watched*> due;
    for (Watched& each : watched_) {
        if (each.due) due.push_back(&each);
    }
    if (due.empty()) return;
    const OutsideSignalsBlocked blocked;
    collapsing_ = true;
    thread_ = std::jthread([this, due = std::move(due)](const std::stop_token& stop) {
        for (Watched* each : due) each->collapse(stop);
        collapsing_.store(false, std::memory_order_release);
    });
} catch (const std::exception&) {  // The next look tries again.
    collapsing_ = false;
}

}  // namespace belay::detail
