#include "connection/messages/receives.hpp"

#include "base/failure.hpp"
#include "connection/session.hpp"
#include "connection/staging/staged_memory.hpp"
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
    void on_cancel(Errc why) noexcept override {
        stop_observing();
        if (taking_.ready()) return on_ready();
        taking_ = {};
        this->fail(Error(why));
        let_go();
    }

    Ref<Session> session_;
    Operation<Message> taking_;

private:
    void on_ready() override {
        const Ref<OperationState> alive(this);
        Result<MessageInbox::Entry> entry = MessageInbox::entry_of(std::move(taking_));
        entry ? deliver(std::move(*entry)) : this->fail(entry.error());
        let_go();
    }
};

Error too_small(const Session& session, std::size_t size, const Buffer& destination) {
    return session.error(
        Errc::too_large,
        fmt::format("the next message has {} bytes, and the Buffer only {}; it is still unread", size,
                    destination.size()));
}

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
        const bool in_place = entry.item.bytes().data() == host_bytes(destination).data();
        if (size > destination.size() || !(in_place || is_backed(destination, size))) {
            fail(size > destination.size() ? too_small(*session_, size, destination) : truncated_file());
            return inbox().put_back(std::move(entry.item), entry.label);
        }
        if (!in_place) copy_into(host_bytes(destination).data(), entry.item.bytes());
        succeed(Internals::make<Message>(
            in_place ? std::move(entry.item).buffer() : destination.slice(0, size), Tag{entry.label.tag}));
        original_ = std::move(entry);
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

/// The message is put together in the pool and then copied, so that a cancel can always give it back.
class ReceiveOnGpu final : public DerivedReceive<Message> {
public:
    ReceiveOnGpu(Session& session, Buffer destination, std::optional<TagFilter> filter)
        : DerivedReceive(session, filter) {
        memory_.emplace(session, range_of(destination).start, copy_job_);
        memory_->add(destination);
        claim_.hold(std::move(destination), true);
    }

private:
    static constexpr std::size_t bytes_per_turn = 2 * mebibyte;

    ~ReceiveOnGpu() override {
        if (untaken() != nullptr) put_back();
    }

    void deliver(MessageInbox::Entry&& entry) override {
        original_ = std::move(entry);
        whole_ = {0, original_.item.size()};
        if (whole_.size > claim_.buffer().size())
            return give_up(too_small(*session_, whole_.size, claim_.buffer()));
        place_ = Scatter({&whole_, whole_.size > 0 ? 1U : 0U});
        copying_ = Ref<OperationState>(this);
        session_->host().schedule(copy_job_);
    }

    void copy_more() {
        if (!copying_) return;
        const Ref<OperationState> alive(this);
        if (!ready() && memory_->error() != nullptr) give_up(*memory_->error());
        if (!ready() && memory_->produced() && !place_.done()) {
            const ConstBytes part = original_.item.bytes().subspan(copied_);
            memory_->upload(place_, part.first(std::min(part.size(), bytes_per_turn)));
            copied_ += std::min(part.size(), bytes_per_turn);
            if (memory_->let_go()) session_->host().schedule(copy_job_);
            return;
        }
        if (!memory_->let_go() || (!ready() && !memory_->produced())) return;
        succeed(Internals::make<Message>(claim_.buffer().slice(0, whole_.size), Tag{original_.item.tag()}));
        copying_ = {};
        let_go();
    }

    void give_up(const Error& error) noexcept {
        fail(error);
        put_back();
        claim_.abandon();
    }
    void put_back() noexcept {
        if (original_.item) inbox().put_back(std::move(original_.item), original_.label);
    }

    void on_cancel(Errc why) noexcept override {
        if (!copying_) DerivedReceive::on_cancel(why);
        if (ready()) return;
        give_up(Error(why));
        copy_more();
    }
    void on_detach() noexcept override { claim_.abandon(); }
    void let_go() noexcept override {
        if (copying_) return;
        copy_job_.unlink();
        memory_.reset();
        session_->host().discard(claim_.release());
    }

    Claim claim_;
    Job copy_job_{[this] { copy_more(); }};
    std::optional<StagedMemory> memory_;
    MessageInbox::Entry original_{};
    Range whole_{};
    Scatter place_;
    std::size_t copied_ = 0;
    Ref<OperationState> copying_;  // This very operation, from the message's arrival until the GPU is done.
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
    if (is_on_gpu(destination)) return start_receive<ReceiveOnGpu>(session, std::move(destination), filter);
    return start_receive<ReceiveInto>(session, std::move(destination), filter);
}

Operation<std::vector<Message>> receive_batch(Session& session, std::size_t most,
                                              std::optional<TagFilter> filter) {
    if (most == 0) raise(Errc::invalid_argument, "a batch needs room for at least one message");
    return start_receive<ReceiveBatch>(session, most, filter);
}

}  // namespace belay::detail
