#include "memory/slab.hpp"

#include "base/failure.hpp"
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
    if (size <= total) return;
    raise(Errc::out_of_memory, "cannot allocate {} bytes on a machine that has {}", size, total);
}

}  // namespace

Slab::Slab(std::size_t size) {
    check_plausible(size);
    static std::atomic<std::uint64_t> next_id{1};
    Descriptor file = make_memory_file("belay-pool", size);
    mapping_ = file ? Mapping::shared(file) : Mapping::anonymous(size);
    if (!mapping_) system_failure(Errc::out_of_memory, fmt::format("cannot map {} bytes", size)).raise();

    std::shared_ptr<SharedFile> shared;
    if (file) {
        close_in_children(file.get(), mapping_.bytes());
        shared = std::make_shared<SharedFile>(SharedFile{std::move(file), next_id++});
    }
    region_.emplace(mapping_.bytes(), MemoryKind::host, true, std::move(shared));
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

Bytes Slab::carve(std::size_t size, std::size_t alignment) noexcept {
    const std::size_t offset = round_up(carved_, alignment);
    if (!fits(offset, size, this->size())) return {};
    carved_ = offset + size;
    return mapping_.bytes().subspan(offset, size);
}

void Slab::reset() noexcept { dirty_ = std::max(dirty_, std::exchange(carved_, 0)); }

}  // namespace belay::detail
