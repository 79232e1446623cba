#include "interop/ucx/tag_matcher.hpp"

namespace belay::detail::ucx {

class TagMatcher::Receive final : public Read<Message>, public ListNode<Receive> {
public:
    Receive(TagMatcher& matcher, TagFilter filter, const Buffer* into)
        : Read(matcher.progress_.engine(), into),
          filter(filter),
          age(matcher.next_sequence_++),
          owner_(&matcher.progress_),
          matcher_(matcher) {}

    const TagFilter filter;
    const std::uint64_t age;
    Label label{};

private:
    Message result_of(Buffer data) noexcept override {
        return Internals::make<Message>(std::move(data), Tag{label.tag});
    }
    Buffer data_of(Message&& result) noexcept override { return std::move(result).buffer(); }
    void on_left(Ref<Payload> payload) noexcept override { matcher_.offer({std::move(payload), label}); }
    void on_cancel(Errc why) noexcept override {
        if (ListNode<Receive>::linked()) matcher_.unlist(*this);
        Read::on_cancel(why);
    }

    Ref<Progress> owner_;
    TagMatcher& matcher_;
};

void TagMatcher::push(const ProbedMessage& message) {
    offer({make_ref<Payload>(progress_, message.data), {next_sequence_++, message.tag}});
}

Operation<Message> TagMatcher::receive(TagFilter filter, const Buffer* into) {
    auto receive = make_ref<Receive>(*this, filter, into);
    if (Entry* entry = unread_.oldest(filter)) {
        if (uses_up(*receive, *entry)) unread_.remove(*entry);
    } else {
        waiting_by_filter_.add(filter, receive->age, *receive);
        waiting_.push_back(*receive);
    }
    return submitted(std::move(receive));
}

void TagMatcher::offer(Entry entry) {
    if (discarding_) return;
    while (Receive* receive = waiting_by_filter_.oldest_matching(entry.label.tag)) {
        unlist(*receive);
        if (uses_up(*receive, entry)) return;
    }
    unread_.add(std::move(entry));
}

// Starts or fails `receive`. Returns false if the message is left for another.
bool TagMatcher::uses_up(Receive& receive, const Entry& entry) try {
    receive.label = entry.label;
    receive.start(entry.payload);
    return true;
} catch (const Exception& exception) {
    // A message that the pool will never take would otherwise stand in front of all the rest for good.
    const bool dropped = !receive.has_destination() && exception.error().code() == Errc::too_large;
    receive.refuse(exception.error().with(dropped ? Effect::unknown : Effect::none));
    return dropped;
}

void TagMatcher::unlist(Receive& receive) noexcept {
    receive.ListNode<Receive>::unlink();
    waiting_by_filter_.remove(receive.filter, receive.age);
}

void TagMatcher::discard(const Error& error) noexcept {
    discarding_ = true;
    while (!unread_.empty()) unread_.remove(unread_.oldest());
    while (!waiting_.empty()) {
        Receive& receive = waiting_.front();
        unlist(receive);
        receive.refuse(error);
    }
}

}  // namespace belay::detail::ucx
