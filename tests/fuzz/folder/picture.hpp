#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <string>

namespace belay::fuzz {

/// A file, link or folder, as far as the fuzzer compares them.
struct Node {
    mode_t type;
    std::string contents{};  ///< Or a link's target.

    bool operator==(const Node&) const = default;
};

/// Everything under a folder, by its path from there.
using Picture = std::map<std::string, Node>;

/// Makes everything readable on the way, so that it can be removed too. Nothing may be setuid or setgid.
Picture take_picture(const std::filesystem::path& root);
void paint(const Picture& picture, const std::filesystem::path& root);

}  // namespace belay::fuzz
