#include "memory/slab.hpp"

#include "base/cgroup.hpp"
#include "base/failure.hpp"
#include "base/log.hpp"
#include "base/poison.hpp"

#include <fcntl.h>
#include <sys/sysinfo.h>

#include <algorithm>

namespace belay::detail {

namespace {

// A memory file is not counted against overcommit limits, so an absurd size would fail only when touched.
void check_plausible(std::size_t size) {
    struct sysinfo system{};
    if (sysinfo(&system) != 0) return;
    const std::size_t total = (system.totalram + system.totalswap) * system.mem_unit;
    if (size > total)
        raise(Errc::out_of_memory, "cannot allocate {} bytes on a machine that has {}", size, total);

    // A process needs more than this to run at all, so smaller slabs are spared the reading of files.
    constexpr std::size_t within_any_limit = 8 * mebibyte;
    if (size <= within_any_limit) return;
    const std::optional<std::size_t> limit = cgroup_memory_limit(system.totalswap * system.mem_unit);
    if (limit && size > *limit)
        raise(Errc::out_of_memory, "cannot allocate {} bytes in a cgroup whose memory limit is {}", size,
              *limit);
}

struct Backing {
    Descriptor file;
    Mapping mapping;
};

Backing map_ordinary_pages(std::size_t size) {
    check_plausible(size);
    Descriptor file = make_memory_file("belay-pool", size);
    Mapping mapping = file ? Mapping::shared(file) : Mapping::anonymous(size);
    if (!mapping) system_failure(Errc::out_of_memory, fmt::format("cannot map {} bytes", size)).raise();
    mapping.advise_huge_pages();
    return {std::move(file), std::move(mapping)};
}

// Mapping sets the pages aside, but a cgroup may still refuse one when it is touched, and raise SIGBUS.
bool take_pages_now(const Descriptor& file, std::size_t size) noexcept {
    constexpr int most_interruptions = 1000;
    for (int attempt = 0; attempt < most_interruptions; ++attempt) {
        if (fallocate(file.get(), 0, 0, static_cast<off_t>(size)) == 0) return true;
        if (errno != EINTR) break;
    }
    return false;
}

Backing map_pages(std::size_t size, HugePages huge_pages) {
    if (huge_pages == HugePages::transparent) return map_ordinary_pages(size);
    {
        Descriptor file = make_memory_file("belay-pool", size, Pages::reserved_huge);
        Mapping mapping = file ? Mapping::shared(file) : Mapping();
        if (mapping && take_pages_now(file, size)) return {std::move(file), std::move(mapping)};

        const std::string reason = std::generic_category().message(errno);
        const std::string cause = fmt::format(
            "cannot take {} reserved huge pages of 2 MiB ({}); `belay info` shows how many are free",
            size / huge_page_size, reason);
        if (huge_pages == HugePages::reserved) Error(Errc::out_of_memory, cause).raise();
        static std::atomic<bool> logged{false};
        if (!logged.exchange(true)) log(LogLevel::warning, "using ordinary pages: {}", cause);
    }
    return map_ordinary_pages(size);
}

}  // namespace

Slab::Slab(std::size_t size, HugePages huge_pages) {
    static std::atomic<std::uint64_t> next_id{1};
    auto [file, mapping] = map_pages(size, huge_pages);
    mapping_ = std::move(mapping);

    std::shared_ptr<SharedFile> shared;
    if (file) {
        close_in_children(file.get(), mapping_.bytes());
        shared = std::make_shared<SharedFile>(SharedFile{std::move(file), next_id++});
    }
    region_.emplace(mapping_.bytes(), std::move(shared));
    reset();
}

Slab::~Slab() {
    const std::shared_ptr<const SharedFile> file = region_->file();
    region_.reset();
    // Peers may have it mapped for a while yet, which must not keep the pages in use.
    // A forked child may still be reading them, though.
    if (file && forks_made() == forks_at_birth_) {
        fallocate(file->descriptor.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                  static_cast<off_t>(size()));
    }
}

Slab::Carving Slab::carve(std::size_t size, std::size_t alignment) {
    const auto padding = [alignment](std::size_t offset) { return round_up(offset, alignment) - offset; };
    auto best = holes_by_size_.lower_bound({size, 0});
    if (best != holes_by_size_.end() && !fits(padding(best->second), size, best->first))
        best = holes_by_size_.lower_bound({size + alignment, 0});
    if (best == holes_by_size_.end()) return {};

    const auto [hole_size, hole_offset] = *best;
    const std::size_t start = hole_offset + padding(hole_offset), end = start + size;
    remove_hole(holes_.find(hole_offset));
    add_hole(hole_offset, start - hole_offset);
    add_hole(end, hole_offset + hole_size - end);
    const bool zero = start >= dirty_;
    dirty_ = std::max(dirty_, end);
    return {mapping_.bytes().subspan(start, size), zero};
}

void Slab::take_back(Bytes memory) {
    auto start = static_cast<std::size_t>(memory.data() - mapping_.bytes().data());
    std::size_t end = start + memory.size();
    auto next = holes_.lower_bound(end);
    if (next != holes_.end() && next->first == end) {
        end += next->second;
        next = remove_hole(next);
    }
    if (next != holes_.begin()) {
        const auto previous = std::prev(next);
        if (previous->first + previous->second == start) {
            start = previous->first;
            remove_hole(previous);
        }
    }
    add_hole(start, end - start);
}

void Slab::reset() {
    holes_.clear();
    holes_by_size_.clear();
    add_hole(0, size());
}

void Slab::add_hole(std::size_t offset, std::size_t size) {
    if (size == 0) return;
    holes_.emplace(offset, size);
    holes_by_size_.emplace(size, offset);
}

Slab::Holes::iterator Slab::remove_hole(Holes::iterator hole) noexcept {
    holes_by_size_.erase({hole->second, hole->first});
    return holes_.erase(hole);
}

}  // namespace belay::detail
