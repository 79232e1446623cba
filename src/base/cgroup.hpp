#pragma once

#include <cstddef>
#include <optional>

namespace belay::detail {

/// The most memory that this process's cgroup and those above it allow, of version 1 or 2, with as much of
/// `swap` as they allow too. It reads several files, and gives nothing if there is no limit or they are
/// hidden.
std::optional<std::size_t> cgroup_memory_limit(std::size_t swap);

}  // namespace belay::detail
