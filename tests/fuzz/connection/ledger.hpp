#pragma once

#include "fuzzer.hpp"

#include <belay/buffer.hpp>
#include <belay/lease.hpp>

#include <array>
#include <list>

namespace belay::fuzz {

/// The memory that the library was given, and what it may do with each byte.
class Ledger {
public:
    static constexpr std::size_t block_size = 1024;
    /// What the user's own memory holds, and so the pool's after it has been used.
    static constexpr std::byte private_byte{0xdd};

    enum Right : std::uint8_t { peer_may_read = 1, may_be_sent = 2, may_change = 4 };

    struct Block {
        void allow(Range range, unsigned granted);
        bool fenced() const { return lease_end.ready(); }

        Blob memory = Blob(block_size, private_byte);  ///< Freed on release, for the sanitizer to guard.
        Blob last_seen = memory;
        std::array<std::uint8_t, block_size> rights{};
        Operation<LeaseEnd> lease_end;  ///< Of the Lease that covers it, if there is one.
        bool fence_seen = false;
    };

    /// A new block, which is freed when the library releases its owner.
    Buffer adopt();
    Block& newest() { return blocks_.back(); }

    /// The link is about to use `bytes` in a way that needs `right`.
    void check_use(View bytes, Right right) const;
    /// The peer holds a key that reaches `bytes`.
    void check_exposed(View bytes) const;
    /// That nothing changed, since the last call, which may not.
    void check_changes();
    void check_all_released() const;

private:
    const Block* find(View bytes) const;

    std::list<Block> blocks_;
};

}  // namespace belay::fuzz
