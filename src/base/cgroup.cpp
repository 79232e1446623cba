#include "base/cgroup.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

namespace belay::detail {

namespace {

using std::filesystem::path;

// Version 1 writes a number just under 2^63 for no limit. This is below that, and leaves room to add two.
constexpr std::size_t no_cgroup_limit = std::size_t{1} << 62;

struct Cgroup {
    bool version_2 = false;
    path name;
};

bool lists_memory(const std::string& controllers) {
    return ("," + controllers + ",").find(",memory,") != std::string::npos;
}

// A machine may have both versions, and then version 1 has the controller if it lists it.
std::optional<Cgroup> own_memory_cgroup() {
    std::optional<Cgroup> unified;
    std::ifstream groups("/proc/self/cgroup");
    for (std::string id, controllers, name; std::getline(groups, id, ':') &&
                                            std::getline(groups, controllers, ':') &&
                                            std::getline(groups, name);) {
        if (lists_memory(controllers)) return Cgroup{false, name};
        if (controllers.empty()) unified = Cgroup{true, name};
    }
    return unified;
}

// The table of mounts writes a space or a backslash as a backslash and three octal digits.
path unescaped_path(std::string text) {
    for (std::size_t at = text.find('\\'); at < text.size() && text.size() - at >= 4;
         at = text.find('\\', at + 1)) {
        int letter = 0;
        std::from_chars(text.data() + at + 1, text.data() + at + 4, letter, 8);
        text.replace(at, 4, 1, static_cast<char>(letter));
    }
    return text;
}

std::size_t limit_in(const path& file) {
    std::size_t limit = 0;
    return std::ifstream(file) >> limit ? std::min(limit, no_cgroup_limit)
                                        : no_cgroup_limit;  // It may say "max".
}

// The statistics include the limits of the groups above, even those that a container cannot see.
std::size_t limit_of_version_1(const path& folder, std::size_t swap) {
    std::size_t memory = limit_in(folder / "memory.limit_in_bytes");
    std::size_t with_swap = limit_in(folder / "memory.memsw.limit_in_bytes");
    std::ifstream statistics(folder / "memory.stat");
    std::size_t value = 0;
    for (std::string name; statistics >> name >> value;) {
        if (name == "hierarchical_memory_limit") memory = std::min(memory, value);
        if (name == "hierarchical_memsw_limit") with_swap = std::min(with_swap, value);
    }
    return std::min(memory + swap, with_swap);
}

std::size_t limit_of_version_2(path folder, const path& below, std::size_t swap) {
    std::size_t memory = no_cgroup_limit;
    for (const path& step : "." / below) {
        folder /= step;
        memory = std::min(memory, limit_in(folder / "memory.max"));
        swap = std::min(swap, limit_in(folder / "memory.swap.max"));
    }
    return memory + swap;
}

}  // namespace

std::optional<std::size_t> cgroup_memory_limit(std::size_t swap) {
    const std::optional<Cgroup> group = own_memory_cgroup();
    if (!group) return std::nullopt;
    std::size_t limit = no_cgroup_limit;
    std::ifstream mounts("/proc/self/mountinfo");
    for (std::string line; std::getline(mounts, line);) {
        const std::size_t dash = line.find(" - cgroup");
        if (dash == std::string::npos) continue;
        std::string skipped, root, folder, type, options;
        std::istringstream(line) >> skipped >> skipped >> skipped >> root >> folder;
        std::istringstream(line.substr(dash)) >> skipped >> type >> skipped >> options;
        if (group->version_2 ? type != "cgroup2" : !lists_memory(options)) continue;

        // A container's mount may show only a part of the tree, and not always the part that holds this
        // group.
        const path below = group->name.lexically_relative(unescaped_path(root));
        if (below.empty() || *below.begin() == "..") continue;
        limit = std::min(limit, group->version_2 ? limit_of_version_2(unescaped_path(folder), below, swap)
                                                 : limit_of_version_1(unescaped_path(folder) / below, swap));
    }
    return limit < no_cgroup_limit ? std::optional(limit) : std::nullopt;
}

}  // namespace belay::detail
