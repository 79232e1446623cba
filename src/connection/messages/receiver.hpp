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

    /// These two are the shortest way, for a message of the user's own that takes no decision. They return
    /// false, having done nothing, for any other.
    bool try_usual_message(ConstBytes contents, Tag tag) noexcept {
        const auto make = [=] { return Internals::make<Message>(contents, tag); };
        return contents.size() <= max_small_size_ && try_usual(make, contents.size(), wire::item_cost, tag);
    }
    bool try_usual_message(Buffer& contents, Tag tag) noexcept {
        const auto make = [&] { return Internals::make<Message>(std::move(contents), tag); };
        const std::size_t size = contents.size();
        return size <= max_size_ && try_usual(make, size, wire::message_cost(size), tag);
    }
    /// These two queue as many such messages as they can from the start of a run, and return how many.
    std::size_t queue_usual_messages(std::span<const SmallFrame> frames) noexcept {
        return queue_usual(frames, max_small_size_, [](const SmallFrame& frame) { return frame.payload(); });
    }
    std::size_t queue_usual_messages(std::span<const LandedFrame> frames, BufferState& block) noexcept {
        return queue_usual(frames, max_size_,
                           [&block](const LandedFrame& frame) { return frame.adopt_payload(block); });
    }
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
    /// And one for a whole message that is in its Buffer already.
    void on_landed_message(const wire::WholeMessage& head, Buffer&& contents) {
        const std::size_t size = contents.size();
        ReceiveWindow& window = admit(head.lane, size);
        count(size);
        inbox.push_result([&] { return Internals::make<Message>(std::move(contents), Tag{head.tag}); },
                          &window, wire::message_cost(size), head.tag);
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
    template <class Make>
    bool try_usual(Make make, std::size_t size, std::size_t cost, Tag tag) noexcept {
        ReceiveWindow& window = windows_.front();
        if (assembling_ != nullptr || interceptor != nullptr || !window.has_credit(cost) || !inbox.is_plain())
            return false;
        if (inbox.has_plain_request()) {
            if (!window.has_leeway(cost) || !inbox.try_hand_over(make, &window, cost, tag.value))
                return false;
            window.on_taken_on_arrival(cost);
        } else {
            if (!inbox.try_queue(make, &window, cost, tag.value)) return false;
            window.on_arrival_within_credit(cost);
        }
        count(size);
        return true;
    }
    template <class Frame, class Contents>
    std::size_t queue_usual(std::span<const Frame> frames, std::size_t max_size, Contents contents) noexcept {
        if (assembling_ != nullptr || interceptor != nullptr) return 0;
        ReceiveWindow& window = windows_.front();
        std::size_t count = 0, cost = 0, bytes = 0;
        for (const Frame& frame : frames.first(std::min(frames.size(), inbox.room_to_queue()))) {
            if (!wire::WholeMessage::is_usual(frame.head) || frame.size > max_size) break;
            ++count;
            cost += wire::message_cost(frame.size);
            bytes += frame.size;
        }
        if (!window.has_credit(cost)) return 0;
        window.on_arrival_within_credit(cost);
        counters_.messages_received += count;
        counters_.bytes_received += bytes;
        inbox.queue_all(frames.first(count), [&window, contents](const Frame frame, std::uint64_t sequence) {
            const Tag tag{load_unaligned<wire::WholeMessage>(frame.head).tag};
            return MessageInbox::Entry{Internals::make<Message>(contents(frame), tag),
                                       {sequence, &window, wire::message_cost(frame.size), tag.value}};
        });
        return count;
    }
    ReceiveWindow& admit(wire::Lane lane, std::size_t size) {
        wire::require(assembling_ == nullptr, "a message began inside another");
        wire::require(size <= max_size_, "a message is larger than was agreed");
        ReceiveWindow& window = lane == wire::Lane::messages ? windows_.front() : rpc_window(lane);
        window.on_arrival(wire::message_cost(size));
        return window;
    }
    [[gnu::noinline]] ReceiveWindow& rpc_window(wire::Lane lane);
    void assemble_in(Buffer memory);
    void count(std::size_t size) noexcept {
        ++counters_.messages_received;
        counters_.bytes_received += size;
    }
    static_assert(wire::message_cost(Message::small_capacity) == wire::item_cost);

    Counters& counters_;
    Context& context_;
    std::size_t max_size_;
    std::size_t max_small_size_ = std::min(max_size_, Message::small_capacity);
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
