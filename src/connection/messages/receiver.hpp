#pragma once

#include <belay/message.hpp>

#include "connection/credit.hpp"
#include "connection/inbox.hpp"
#include "connection/scatter.hpp"

namespace belay::detail {

class Context;

/// The largest message that a worker with these options can take in.
std::size_t largest_message(const Options& options) noexcept;

using MessageInbox = Inbox<Message, ReceiveWindow>;

/// Gets a first look at small messages, so that those it takes need not pass through the inbox. The link is
/// on the stack when it is called, so it may complete an operation and do little else.
class Interceptor {
public:
    virtual bool intercept(ConstBytes contents, Tag tag) noexcept = 0;
    /// Whether it is waiting for a message that the peer owes it.
    virtual bool awaits_peer() const noexcept = 0;

protected:
    ~Interceptor() = default;
};

/// Puts messages together from their frames, and keeps them until they are received.
class MessageReceiver : Immovable {
public:
    explicit MessageReceiver(Context& context);

    /// A shorter way for a whole message that needs no Buffer.
    void on_small_message(const wire::WholeMessage& head, ConstBytes contents) {
        const Tag tag{head.tag};
        ReceiveWindow& window = admit(head.lane, contents.size());
        count(contents.size());
        if (interceptor != nullptr && interceptor->intercept(contents, tag))
            return window.on_taken(wire::item_cost);
        inbox.push_result([=] { return Internals::make<Message>(contents, tag); }, &window, wire::item_cost,
                          tag.value);
    }

    Placement on_message(const wire::Message& head, std::size_t payload_size);
    Placement on_part(std::size_t payload_size);
    void on_payload_placed();

    /// The grant of a lent message has come. Returns where a device may put it, if anywhere.
    Buffer on_lent(std::size_t size);
    /// The lent message has been read, or is not wanted.
    void on_read();
    /// The lent message is to come in frames after all.
    void on_declined() noexcept { is_lent_ = false; }

    /// Where the message that is arriving goes. That can change between two parts of a payload.
    std::byte* destination() const noexcept;
    /// If a message is arriving in the memory of `claim`, moves it to the pool. Throws if it cannot.
    void vacate(const Claim& claim);

    /// Call it once nothing more will arrive. An unfinished message is dropped.
    void finish(const Error& error) noexcept;

    ReceiveWindow& window(wire::Lane lane) noexcept { return windows_[wire::message_lane_index(lane)]; }

    MessageInbox inbox;
    Interceptor* interceptor = nullptr;

private:
    ReceiveWindow& admit(wire::Lane lane, std::size_t size) {
        wire::require(assembling_ == nullptr, "a message began inside another");
        wire::require(size <= max_size_, "a message is larger than was agreed");
        ReceiveWindow& window = lane == wire::Lane::messages ? windows_.front() : rpc_window(lane);
        window.on_arrival(wire::message_cost(size));
        return window;
    }
    ReceiveWindow& rpc_window(wire::Lane lane);
    void assemble_in(Buffer memory);
    void count(std::size_t size) noexcept {
        ++counters_.messages_received;
        counters_.bytes_received += size;
    }
    static_assert(wire::message_cost(Message::small_capacity) == wire::item_cost);

    Counters& counters_;
    Context& context_;
    std::size_t max_size_;
    std::array<ReceiveWindow, wire::message_lanes.size()> windows_;

    ReceiveWindow* assembling_ = nullptr;  // That of the message which is arriving.
    Buffer contents_;                      // Empty if the message is being discarded.
    const Claim* borrowed_ = nullptr;      // If set, the contents are in the memory of a waiting receive.
    Range whole_{};
    Scatter cursor_;
    std::size_t missing_ = 0;
    Tag tag_;
    bool awaits_grant_ = false;
    bool is_lent_ = false;
};

}  // namespace belay::detail
