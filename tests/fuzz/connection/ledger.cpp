#include "connection/ledger.hpp"

#include <sanitizer/asan_interface.h>

namespace belay::fuzz {

namespace {

void check_allocated(View bytes) {
    check(__asan_region_is_poisoned(const_cast<std::byte*>(bytes.data()), bytes.size()) == nullptr,
          "memory stays allocated while the link or the peer can reach it");
}

void check_changes_of(Ledger::Block& block) {
    if (block.memory.empty()) return;
    if (!same(block.memory, block.last_seen)) {
        check(!block.fence_seen, "nothing changes after the fence");
        const std::byte* now = block.memory.data();
        const std::byte* before = block.last_seen.data();
        for (std::size_t i = 0; i < Ledger::block_size; ++i) {
            if (now[i] == before[i]) continue;
            check((block.rights[i] & Ledger::may_change) != 0, "only bytes given for writing change");
        }
        block.last_seen = block.memory;
    }
    block.fence_seen = block.fenced();
}

}  // namespace

void Ledger::Block::allow(Range range, unsigned granted) {
    if (range.offset > block_size || range.size > block_size - range.offset) return;
    std::memset(rights.data() + range.offset, static_cast<int>(granted), range.size);
}

Buffer Ledger::adopt() {
    Block& block = blocks_.emplace_back();
    const auto release = [](Block* released) {
        check(!released->memory.empty(), "an owner is released once");
        check_changes_of(*released);
        released->memory = Blob();
    };
    return Buffer::adopt(block.memory, std::shared_ptr<Block>(&block, release));
}

void Ledger::check_use(View bytes, Right right) const {
    check_allocated(bytes);
    const Block* block = find(bytes);
    if (block == nullptr) {
        // It is the pool's, and so a region that the peer requested or a message that was copied.
        const Blob leftovers(16, private_byte);
        check(right != peer_may_read ||
                  memmem(bytes.data(), bytes.size(), leftovers.data(), leftovers.size()) == nullptr,
              "a requested region shows nothing of what the pool held");
        return;
    }
    check(!block->fenced(), "nothing is used after the fence");
    const std::uint8_t* rights =
        &block->rights.at(static_cast<std::size_t>(bytes.data() - block->memory.data()));
    for (std::size_t i = 0, size = bytes.size(); i < size; ++i) {
        check((rights[i] & right) != 0, "bytes are used only as they were given");
    }
}

void Ledger::check_exposed(View bytes) const {
    check_allocated(bytes);
    const Block* block = find(bytes);
    check(block == nullptr || !block->fenced(), "a lease is not reported fenced while its key works");
}

void Ledger::check_changes() {
    for (Block& block : blocks_) check_changes_of(block);
}

void Ledger::check_all_released() const {
    for (const Block& block : blocks_) check(block.memory.empty(), "every owner is released in the end");
}

const Ledger::Block* Ledger::find(View bytes) const {
    const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
    for (const Block& block : blocks_) {
        if (address - reinterpret_cast<std::uintptr_t>(block.memory.data()) < block.memory.size())
            return &block;
    }
    return nullptr;
}

}  // namespace belay::fuzz
