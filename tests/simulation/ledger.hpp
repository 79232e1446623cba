#pragma once

#include "support/checks.hpp"

#include <belay/testing.hpp>

#include <deque>
#include <vector>

namespace belay::test {

/// Ends the test, with `what` as the rule that was broken.
inline void insist(bool holds, const char* what, Where where = Where::current()) {
    if (!holds) give_up(what, where);
}
inline void insist(const Check& check, Where where = Where::current()) {
    if (!check) give_up(check.message(), where);
}

/// Memory that a test gives to the library, and reuses at the first moment that it is allowed to.
class Block {
public:
    /// No test writes this otherwise.
    static constexpr std::uint8_t reuse_mark = 0xff;

    explicit Block(Buffer memory) : memory_(std::move(memory)), bytes_(memory_.mutable_bytes()) {}

    /// A handle with an owner. The block is reused when that is released.
    Buffer handle();
    /// What it holds, or held until it was reused.
    Bytes contents() const { return reused_ ? Bytes(last_contents_) : bytes_; }
    bool is(const Buffer& buffer) const { return buffer.bytes().data() == bytes_.data(); }
    bool reused() const { return reused_; }
    bool busy() const { return memory_.busy(); }
    /// Another view, which does not delay its reuse.
    const Buffer& memory() const { return memory_; }
    void reuse();

private:
    friend class Ledger;

    Buffer memory_;
    std::span<std::byte> bytes_;
    std::vector<std::byte> last_contents_;
    bool reused_ = false;
    int owners_ = 0;
};

class Ledger {
public:
    /// Zeroed, from the pool or adopted.
    Block& zeroed(Worker& worker, std::size_t size, bool pooled);
    /// The work on `block` has been abandoned, so it is reused as soon as it is not busy.
    void reuse_when_idle(Block& block);
    /// Call after every step.
    void reuse_idle();

    /// Insists that each owner was released once, and that nothing touched a block after its reuse.
    void close();

private:
    std::deque<Block> blocks_;
    std::vector<Block*> watched_;
};

}  // namespace belay::test
