#include "simulation/ledger.hpp"

#include <algorithm>

namespace belay::test {

Buffer Block::handle() {
    ++owners_;
    return memory_.with_owner(std::shared_ptr<void>(this, [this](void*) {
        if (--owners_ == 0) reuse();
    }));
}

void Block::reuse() {
    if (std::exchange(reused_, true)) return;
    last_contents_.assign(bytes_.begin(), bytes_.end());
    std::ranges::fill(bytes_, std::byte{reuse_mark});
}

Block& Ledger::zeroed(Worker& worker, std::size_t size, bool pooled) {
    return blocks_.emplace_back(pooled ? worker.allocate(size) : adopted(size));
}

void Ledger::reuse_when_idle(Block& block) {
    watched_.push_back(&block);
    reuse_idle();
}

void Ledger::reuse_idle() {
    std::erase_if(watched_, [](Block* block) {
        if (!block->busy()) block->reuse();
        return block->reused();
    });
}

void Ledger::close() {
    for (const Block& block : blocks_) {
        insist(block.owners_ == 0, "an owner was not released exactly once");
        insist(!block.busy(), "memory stays busy with no work left");
        if (block.reused_) insist(filled_with(block.bytes_, Block::reuse_mark) << ", after it was reused");
    }
    watched_.clear();
    blocks_.clear();
}

}  // namespace belay::test
