#include <belay/connection_set.hpp>
#include <belay/worker.hpp>

#include "base/failure.hpp"
#include "connection/session.hpp"
#include "handshake/engine.hpp"

#include <unordered_map>

namespace belay::detail {

namespace {

/// The state of a ConnectionSet.
class Rota final : public RefCounted {
public:
    Rota(Host& host, std::optional<TagFilter> filter) noexcept : host_(&host), filter_(filter) {}

    void add(Connection connection, std::uint64_t key) {
        host_->check_thread();
        const Session* session = Session::of(connection);
        if (session == nullptr || &session->host() != host_.get())
            raise(Errc::invalid_argument, "the Connection is empty, or belongs to another worker");
        if (members_.contains(session))
            raise(Errc::invalid_argument, "the Connection is already in this ConnectionSet");
        members_.try_emplace(session, *this, std::move(connection), key).first->second.run();
    }

    bool remove(const Connection& connection) {
        host_->check_thread();
        for (Receive& receive : served_)
            receive.removed = receive.removed || receive.session == Session::of(connection);
        // The handle is dropped only once the table is in order again.
        return !members_.extract(Session::of(connection)).empty();
    }

    std::size_t size() const noexcept { return members_.size(); }

    Operation<Arrival> receive() {
        host_->check_thread();
        auto receive = make_ref<Receive>(*this);
        waiting_.push_back(*receive);
        serve();
        return submitted(std::move(receive));
    }

    void on_handle_dropped() noexcept {
        dropped_ = true;
        while (!waiting_.empty())
            waiting_.pop_front().fail(Error(Errc::cancelled, "the ConnectionSet was destroyed"));
        const auto members = std::move(members_);
    }

private:
    static MessageInbox& inbox_of(const Connection& connection) noexcept {
        return Session::of(connection)->messages.receiver.inbox;
    }

    /// It is either in line for a turn, or waiting for its inbox to run it.
    struct Member final : Runnable, ListNode<Member> {
        Member(Rota& rota, Connection connection, std::uint64_t key) noexcept
            : rota(rota), connection(std::move(connection)), key(key) {}
        void run() override {
            rota.line_.push_back(*this);
            rota.serve();
        }

        Rota& rota;
        Connection connection;
        std::uint64_t key;
    };

    struct Receive final : Outcome<Arrival>, ListNode<Receive> {
        explicit Receive(Rota& rota) noexcept : Outcome(rota.host_.get()), rota(&rota) {}
        ~Receive() override {
            if (Arrival* arrival = untaken()) rota->put_back(*arrival, label, removed);
        }
        void on_cancel(Errc why) noexcept override {
            ListNode<Receive>::unlink();
            fail(Error(why));
        }

        Ref<Rota> rota;
        MessageInbox::Label label{};
        const Session* session = nullptr;
        bool removed = false;  // The user has taken its connection out of the set since.
    };

    Receive& next_for(const Member& member) noexcept {
        Receive& receive = waiting_.front();
        receive.session = Session::of(member.connection);
        served_.push_back(receive);
        return receive;
    }

    void serve() {
        while (!waiting_.empty() && !line_.empty()) {
            Member& member = line_.pop_front();
            MessageInbox& inbox = inbox_of(member.connection);
            if (std::optional entry = inbox.try_take_entry(filter_)) {
                line_.push_back(member);
                Receive& receive = next_for(member);
                receive.label = entry->label;
                receive.succeed(Arrival{member.connection, member.key, std::move(entry->item)});
            } else if (const std::optional<Error>& end = inbox.end()) {
                next_for(member).succeed(Arrival{member.connection, member.key, *end});
                members_.erase(Session::of(member.connection));
            } else {
                inbox.when_unread(member);
            }
        }
    }

    // The end of a connection may have been handed out after this message, and so must come again too.
    void put_back(Arrival& arrival, const MessageInbox::Label& label, bool removed) {
        MessageInbox& inbox = inbox_of(arrival.connection);
        if (arrival.message) inbox.put_back(std::move(*arrival.message), label);
        if (dropped_ || removed || !inbox.end() || members_.contains(Session::of(arrival.connection))) return;
        add(std::move(arrival.connection), arrival.key);
    }

    Ref<Host> host_;
    std::optional<TagFilter> filter_;
    std::unordered_map<const Session*, Member> members_;
    List<Member> line_;
    List<Receive> waiting_, served_;
    bool dropped_ = false;
};

using RotaHandle = Handle<Rota>;

}  // namespace

}  // namespace belay::detail

namespace belay {

using detail::Rota;
using detail::RotaHandle;

ConnectionSet::ConnectionSet(Worker& worker)
    : state_(new RotaHandle(detail::make_ref<Rota>(*detail::Internals::state(worker), std::nullopt))) {}

ConnectionSet::ConnectionSet(Worker& worker, TagFilter filter)
    : state_(new RotaHandle(detail::make_ref<Rota>(*detail::Internals::state(worker), filter))) {}

void ConnectionSet::add(Connection connection, std::uint64_t key) {
    RotaHandle::get(state_)->add(std::move(connection), key);
}

bool ConnectionSet::remove(const Connection& connection) {
    return RotaHandle::get(state_)->remove(connection);
}

std::size_t ConnectionSet::size() const noexcept { return RotaHandle::get(state_)->size(); }

Operation<Arrival> ConnectionSet::receive() { return RotaHandle::get(state_)->receive(); }

}  // namespace belay
