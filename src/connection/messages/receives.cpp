#include "connection/messages/receives.hpp"

#include "base/failure.hpp"
#include "connection/session.hpp"
#include "runtime/observer.hpp"

namespace belay::detail {

namespace {

/// Waits its turn among the plain receives, and makes a T of the message that it gets.
template <class T>
class DerivedReceive : public Outcome<T>, Observer {
public:
    DerivedReceive(Session& session, std::optional<TagFilter> filter)
        : Outcome<T>(&session.host()),
          session_(&session),
          taking_(filter ? inbox().take(*filter) : inbox().take()) {}

    void start() { taking_.ready() ? on_ready() : observe(taking_); }

protected:
    MessageInbox& inbox() const noexcept { return session_->messages.receiver.inbox; }

    virtual void deliver(MessageInbox::Entry&& entry) = 0;
    virtual void let_go() noexcept {}

    Ref<Session> session_;
    Operation<Message> taking_;

private:
    void on_ready() override {
        const Ref<OperationState> alive(this);
        Result<MessageInbox::Entry> entry = MessageInbox::entry_of(std::move(taking_));
        entry ? deliver(std::move(*entry)) : this->fail(entry.error());
        let_go();
    }
    void on_cancel(Errc why) noexcept override {
        stop_observing();
        if (taking_.ready()) return on_ready();
        taking_ = {};
        this->fail(Error(why));
        let_go();
    }
};

class ReceiveInto final : public DerivedReceive<Message> {
public:
    ReceiveInto(Session& session, Buffer destination, std::optional<TagFilter> filter)
        : DerivedReceive(session, filter) {
        claim_.hold(std::move(destination), true);
        MessageInbox::set_destination(taking_, claim_);
    }

private:
    ~ReceiveInto() override {
        const Message* message = untaken();
        if (message == nullptr || inbox().discarding() || !has_worker()) return;
        try {
            if (!original_.item) {
                if (!is_backed(Internals::buffer(*message))) truncated_file().raise();
                original_.item = Internals::make<Message>(session_->host().pool().copy(message->bytes()),
                                                          Tag{message->tag()});
            }
            inbox().put_back(std::move(original_.item), original_.label);
        } catch (...) {
            session_->on_exception();
        }
    }

    void deliver(MessageInbox::Entry&& entry) override {
        const Buffer& destination = claim_.buffer();
        const std::size_t size = entry.item.size();
        Buffer& contents = Internals::buffer(entry.item);
        const bool in_place = contents && &storage_of(contents) == &storage_of(destination);
        if (size > destination.size() || !(in_place || is_backed(destination, size))) {
            fail(size > destination.size() ? too_small(size) : truncated_file());
            return inbox().put_back(std::move(entry.item), entry.label);
        }
        if (!in_place) std::ranges::copy(entry.item.bytes(), host_bytes(destination).begin());
        succeed(Internals::make<Message>(in_place ? std::move(contents) : destination.slice(0, size),
                                         Tag{entry.item.tag()}));
        original_ = std::move(entry);
    }

    Error too_small(std::size_t size) const {
        return session_->error(
            Errc::too_large,
            fmt::format("the next message has {} bytes, and the Buffer only {}; it is still unread", size,
                        claim_.buffer().size()));
    }

    void let_go() noexcept override {
        try {
            session_->messages.receiver.vacate(claim_);
        } catch (...) {
            session_->on_exception();
        }
        session_->host().discard(claim_.release());
    }
    void on_detach() noexcept override { claim_.abandon(); }

    Claim claim_;
    MessageInbox::Entry original_{};  // Its item is empty if the message arrived in place.
};

class ReceiveBatch final : public DerivedReceive<std::vector<Message>> {
public:
    ReceiveBatch(Session& session, std::size_t most, std::optional<TagFilter> filter)
        : DerivedReceive(session, filter), most_(most), filter_(filter) {}

private:
    ~ReceiveBatch() override {
        std::vector<Message>* messages = untaken();
        for (std::size_t index = 0; messages != nullptr && index < messages->size(); ++index)
            inbox().put_back(std::move((*messages)[index]), labels_[index]);
    }

    void deliver(MessageInbox::Entry&& first) override {
        std::vector<Message> messages;
        for (std::optional entry = std::move(first); entry; entry = inbox().try_take_entry(filter_)) {
            messages.push_back(std::move(entry->item));
            labels_.push_back(entry->label);
            if (messages.size() == most_) break;
        }
        succeed(std::move(messages));
    }

    std::size_t most_;
    std::optional<TagFilter> filter_;
    RecycledVector<MessageInbox::Label> labels_;
};

template <class Receive, class... Arguments>
Operation<typename Receive::Value> start_receive(Arguments&&... arguments) {
    auto receive = make_ref<Receive>(std::forward<Arguments>(arguments)...);
    receive->start();
    return submitted(std::move(receive));
}

}  // namespace

Operation<Message> receive_into(Session& session, Buffer destination, std::optional<TagFilter> filter) {
    if (const Error* error = refusal(destination, true)) error->raise();
    host_bytes(destination);  // It throws for device memory.
    return start_receive<ReceiveInto>(session, std::move(destination), filter);
}

Operation<std::vector<Message>> receive_batch(Session& session, std::size_t most,
                                              std::optional<TagFilter> filter) {
    if (most == 0) raise(Errc::invalid_argument, "a batch needs room for at least one message");
    return start_receive<ReceiveBatch>(session, most, filter);
}

}  // namespace belay::detail
