#pragma once

#include <belay/buffer.hpp>

#include <cstddef>

namespace belay::test {

/// Adopts a shared, writable mapping of a new file in the current folder. The file goes with the mapping.
/// Linux does not let a device pin such pages for writing, unless the file system is in memory.
Buffer mapped_file(std::size_t size);

}  // namespace belay::test
