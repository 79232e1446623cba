#pragma once

#include "connection/tag_index.hpp"
#include "interop/ucx/payload.hpp"

namespace belay::detail::ucx {

/// Matches tagged messages to receives. UCX could do that, but a receive that it has matched cannot give its
/// message back. So no receive is posted to UCX until its message is known.
class TagMatcher : Immovable {
public:
    explicit TagMatcher(Progress& progress) noexcept : progress_(progress) {}

    void push(const ProbedMessage& message);
    /// Without `into`, the message goes into memory of the pool.
    Operation<Message> receive(TagFilter filter, const Buffer* into);
    /// Fails the receives that have no message, and drops the messages that are here or come later.
    void discard(const Error& error) noexcept;

private:
    class Receive;
    struct Label {
        std::uint64_t sequence, tag;
    };
    struct Entry {
        Ref<Payload> payload;
        Label label;
    };

    void offer(Entry entry);
    bool uses_up(Receive& receive, const Entry& entry);
    void unlist(Receive& receive) noexcept;

    Progress& progress_;
    SortedEntries<Entry> unread_;
    List<Receive> waiting_;
    TagIndex<Receive> waiting_by_filter_;
    std::uint64_t next_sequence_ = 0;
    bool discarding_ = false;
};

}  // namespace belay::detail::ucx
