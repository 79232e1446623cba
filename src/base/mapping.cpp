#include "base/mapping.hpp"

#include "base/poison.hpp"

#include <fcntl.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <string>

namespace belay::detail {

namespace {

// Returns a free place for `size` bytes that starts at a huge page, or null. Another thread may take it
// first, which costs only the alignment. Holding it for MAP_FIXED is worse, as a failure may or may not free
// it.
void* aligned_place_for(std::size_t size) noexcept {
    const std::size_t room = size + huge_page_size;
    void* const space = mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (space == MAP_FAILED) return nullptr;
    munmap(space, room);
    return reinterpret_cast<void*>(round_up(reinterpret_cast<std::uintptr_t>(space), huge_page_size));
}

}  // namespace

std::size_t page_size() noexcept {
    static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    return size;
}

std::string huge_page_policy(std::string_view setting) {
    std::ifstream choices(std::string("/sys/kernel/mm/transparent_hugepage/").append(setting));
    for (std::string word; choices >> word;) {
        if (word.starts_with('[')) return word.substr(1, word.size() - 2);
    }
    return {};
}

Descriptor make_memory_file(const char* name, std::size_t size, Pages pages) {
    // Growing a file past this limit would raise SIGXFSZ.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
        errno = EFBIG;
        return {};
    }
    // The default huge page may be a gibibyte. memfd_create encodes a size as mmap does.
    const unsigned huge = pages == Pages::reserved_huge ? MFD_HUGETLB | MAP_HUGE_2MB : 0;
    Descriptor file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | huge));
    if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0) return {};
    if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) return {};
    return file;
}

bool is_past_end_of_file(const std::byte* address) noexcept {
    const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(address) & ~(page_size() - 1);
    return madvise(reinterpret_cast<void*>(page), 1, MADV_POPULATE_READ) != 0 && errno == EFAULT;
}

bool is_anonymous(ConstBytes memory) {
    const auto first = reinterpret_cast<std::uintptr_t>(memory.data());
    std::ifstream maps("/proc/self/maps");
    std::uintptr_t start = 0, end = 0;
    char dash = 0;
    for (std::string rest; maps >> std::hex >> start >> dash >> end && std::getline(maps, rest);) {
        if (end <= first) continue;
        // The kernel names these for shared and huge anonymous memory.
        const bool has_file = rest.find('/') != std::string::npos &&
                              !rest.ends_with(" /dev/zero (deleted)") &&
                              !rest.ends_with(" /anon_hugepage (deleted)");
        if (has_file) return false;
        if (end >= first + memory.size()) return true;
    }
    return false;
}

Mapping::Mapping(int flags, int fd, std::size_t size) noexcept {
    void* const place = size % huge_page_size == 0 ? aligned_place_for(size) : nullptr;
    void* address = mmap(place, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (address != MAP_FAILED) bytes_ = {static_cast<std::byte*>(address), size};
}

Mapping::~Mapping() {
    if (bytes_.empty()) return;
    unpoison(bytes_.data(), bytes_.size());
    munmap(bytes_.data(), bytes_.size());
}

void Mapping::advise_huge_pages() const noexcept {
    if (bytes_.size() >= 2 * huge_page_size) madvise(bytes_.data(), bytes_.size(), MADV_HUGEPAGE);
}

Mapping Mapping::anonymous(std::size_t size) noexcept { return {MAP_PRIVATE | MAP_ANONYMOUS, -1, size}; }

Mapping Mapping::shared(const Descriptor& file) noexcept {
    struct stat status{};
    const int seals = fcntl(file.get(), F_GET_SEALS);
    if (seals < 0 || fstat(file.get(), &status) != 0) return {};
    if ((seals & F_SEAL_SHRINK) == 0) {
        errno = EPERM;
        return {};
    }
    return {MAP_SHARED, file.get(), static_cast<std::size_t>(status.st_size)};
}

}  // namespace belay::detail
