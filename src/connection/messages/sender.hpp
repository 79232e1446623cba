#pragma once

#include <belay/message.hpp>

#include "connection/messages/send.hpp"
#include "connection/messages/send_runs.hpp"

namespace belay::detail {

/// Sends messages in order, each in as many frames as it takes. Only when the peer says that a lane is full
/// are that lane's messages parked, so that those of other lanes can pass them.
class MessageSender : Immovable {
public:
    MessageSender(Context& context, std::size_t credit, std::size_t max_size) noexcept;

    /// Whether send_small() can be used, which is a shorter way for the usual message.
    bool can_send_small(std::size_t size) const noexcept {
        return size <= max_small_size_ && idle_ && lanes_.front().window.covers(wire::item_cost);
    }
    /// The connection has to accept work, and its outbox to be ready.
    void send_small(ConstBytes contents, Tag tag);

    /// A shorter way for a larger one that can land, with the same needs. Returns false if it has sent
    /// nothing.
    bool try_send_larger(ConstBytes contents, Tag tag);

    /// Copies `contents`.
    Operation<void> send(ConstBytes contents, Tag tag, wire::Lane lane = wire::Lane::messages);
    /// As that, but whatever Options::max_queued_bytes says.
    Operation<void> send_regardless(ConstBytes contents, Tag tag, wire::Lane lane);
    /// These two move from the buffers.
    Operation<void> send(Buffer& message, Tag tag);
    [[gnu::noinline]] Operation<void> send(std::span<Buffer> gather, Tag tag);

    /// Copies `contents` to the link. Returns false if the message would have to wait.
    bool send_at_once(ConstBytes contents, Tag tag, wire::Lane lane);

    std::size_t max_size() const noexcept { return max_size_; }
    bool idle() const noexcept { return idle_; }
    /// Sends one frame, if it can.
    bool step();
    /// Fails the messages that are still waiting in a lane, as the peer has no room for them.
    void fail_waiting(wire::Lane lane, const Error& error) noexcept;

    SendWindow& window(wire::Lane lane) noexcept { return lane_for(lane).window; }

    /// Throws `queue_full` if another copy would go over Options::max_queued_bytes.
    void check_room_to_copy(std::size_t size);
    /// What counts against that limit. A layer adds the copies that it lends.
    std::size_t bytes_copied = 0;
    /// If it is set, large messages may be lent instead of copied.
    Lender* lender = nullptr;

private:
    /// With an older peer, all messages share one lane.
    SendLane& lane_for(wire::Lane lane) noexcept;
    [[gnu::noinline]] Operation<void> send_copy(ConstBytes contents, Tag tag, wire::Lane lane);
    Operation<void> enqueue(std::span<Buffer> gather, std::size_t size, Tag tag, wire::Lane lane,
                            bool copied);
    Operation<void> enqueue_copy(ConstBytes contents, Tag tag, wire::Lane lane);
    [[gnu::noinline]] Operation<void> send_or_enqueue(Buffer& message, Tag tag);
    bool begin_next();
    bool begin(Send& send);
    void rest();
    Operation<void> too_large(std::size_t size) const;

    // These are in gather.cpp.
    bool can_gather(const Buffer& message) const noexcept;
    [[gnu::noinline]] Operation<void> send_in_run(Buffer& message, Tag tag);
    Operation<void> defer(Buffer& message, Tag tag);
    [[gnu::noinline]] bool try_gather();

    Context& context_;
    std::size_t max_size_;
    std::size_t max_size_at_once_;
    std::size_t max_small_size_;
    bool idle_ = true;
    WorkQueue<Send> current_;  // This has the one message that has begun, if there is one.
    WorkQueue<Send> queue_;
    SendRuns runs_;
    Job send_deferred_;
    std::array<SendLane, wire::message_lanes.size()> lanes_;
};

}  // namespace belay::detail
