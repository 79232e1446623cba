#pragma once

#include "base/bytes.hpp"

namespace belay::detail::shm {

/// Copies past the cache, which saves reading the target from memory first. Other processors are sure to see
/// the bytes only once this has been destroyed.
class StreamingCopy : Immovable {
public:
    /// Whether the source and the target of an operation would push each other out of the cache anyway.
    static bool pays_for(std::size_t size) noexcept;

    StreamingCopy() = default;
    ~StreamingCopy();

    /// `next_source` is fetched meanwhile, as the processor cannot guess where the next of scattered pages
    /// is.
    void copy(std::byte* target, ConstBytes source, const std::byte* next_source) const noexcept;
};

}  // namespace belay::detail::shm
