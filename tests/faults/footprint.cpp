#include "faults/footprint.hpp"

#include <malloc.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

// NOLINTNEXTLINE(readability-identifier-naming): from the sanitizers' allocator, if the program has it.
extern "C" [[gnu::weak]] std::size_t __sanitizer_get_current_allocated_bytes();

namespace belay::test {

namespace {

void count_mappings(Footprint& footprint) {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        std::istringstream fields(line);
        std::size_t start = 0, end = 0;
        std::string rights, offset, device, inode, name;
        (fields >> std::hex >> start).ignore() >> end >> rights >> offset >> device >> inode >> name;
        if (inode != "0") ++footprint.file_mappings;
        if (inode == "0" && name.empty()) footprint.anonymous_bytes += end - start;
    }
}

std::size_t pinned_memory() {
    std::ifstream status("/proc/self/status");
    std::string word;
    while (status >> word && word != "VmPin:") continue;
    std::size_t kibibytes = 0;
    status >> kibibytes;
    return kibibytes * 1024;
}

}  // namespace

std::vector<int> open_descriptors() {
    std::vector<int> descriptors;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        descriptors.push_back(std::stoi(entry.path().filename()));
    }
    return descriptors;
}

Footprint Footprint::now() {
    Footprint footprint{.descriptors = open_descriptors().size(), .pinned_bytes = pinned_memory()};
    count_mappings(footprint);
    if (__sanitizer_get_current_allocated_bytes != nullptr) {
        footprint.anonymous_bytes = 0;
        footprint.heap_bytes = __sanitizer_get_current_allocated_bytes();
    } else {
        const struct mallinfo2 heap = ::mallinfo2();
        footprint.anonymous_bytes -= heap.hblkhd;
        footprint.heap_bytes = heap.uordblks + heap.hblkhd;
    }
    return footprint;
}

}  // namespace belay::test
