#pragma once

#include <belay/detail/list.hpp>

#include <cstddef>

namespace belay::detail {

/// A source of work that can be checked without a system call, such as a ring or a completion queue.
/// The loop polls it while it is in use. An idle one is armed and unlinked, until Loop::wake() is called.
/// poll() and arm() may wake or unlink any poller, and destroy any but their own.
class BELAY_API Poller : public ListNode<Poller> {
public:
    /// Returns how much work it did.
    virtual std::size_t poll() = 0;
    /// Has the poller's descriptor signal the next work. Returns false if there is work already.
    virtual bool arm() = 0;

    /// Takes it out of the loop, which may be walking over its pollers at this moment.
    void unlink() noexcept {
        if (linked() && *cursor_ == this) *cursor_ = next();
        ListNode::unlink();
    }

protected:
    ~Poller() { unlink(); }

private:
    friend class Loop;

    ListNode** cursor_ = nullptr;  // Points to the loop's record of which poller it visits next.
    bool recently_used_ = false;
};

}  // namespace belay::detail
