// Moves a finished folder to its destination, where one of the same name may be already.
#pragma once

#include "files/directory.hpp"

#include <string>

namespace belay::cli {

/// Throws unless what arrives can take the name of what is `present` in `destination`. A folder joins only a
/// real folder, and a file or link replaces only a file or link.
void check_mergeable(bool folder_arrives, const Directory& destination, const std::string& name,
                     const struct stat& present);

/// A merge failed, and so did putting things back. Some of what it replaced is still in the staging folder.
struct StuckMerge {
    std::string cause;
};

/// Moves `name` from `staging` to `destination`, and whatever that replaces the other way. If a step fails,
/// it undoes the earlier ones before it throws.
void merge(const Directory& staging, const Directory& destination, const std::string& name);

}  // namespace belay::cli
