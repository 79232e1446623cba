#pragma once

#include <belay/detail/operation_state.hpp>

#include "base/queue.hpp"
#include "connection/wire.hpp"

namespace belay::detail {

/// The way out to the link. Control frames can always be sent, and go before any data that is waiting.
class Outbox {
public:
    Outbox(Link& link, std::uint64_t abilities)
        : link_(&link), limits_(link.limits()), abilities_(abilities) {}

    bool peer_has(wire::Ability ability) const noexcept { return (abilities_ & ability) != 0; }
    const LinkLimits& limits() const noexcept { return limits_; }

    /// Whether a frame of any size can be given to send() now.
    bool ready() const noexcept { return link_ != nullptr && link_->has_room() && backlog_.empty(); }

    /// Call it only while ready(). `source` names the payload's memory, for borrowed() and reclaim().
    void send(ConstBytes head, std::span<const Piece> payload = {}, const void* source = nullptr) {
        last_source_ = source;
        for (const Piece& piece : payload) bytes_sent_ += piece.size;
        link_->send(head, payload);
    }

    /// A shorter way to send a payload that the link will not borrow.
    void send_copied(ConstBytes head, ConstBytes payload) {
        last_source_ = nullptr;
        link_->send_copied(head, payload);
    }

    bool try_land(ConstBytes head, ConstBytes payload) {
        if (payload.size() > limits_.max_landed_payload || !link_->try_land(head, payload)) return false;
        bytes_sent_ += payload.size();
        return true;
    }

    /// Does whichever of those two can take the payload.
    bool try_copy(ConstBytes head, ConstBytes payload) {
        if (payload.size() > limits_.max_copied_payload) return try_land(head, payload);
        if (payload.size() > few_bytes) bytes_sent_ += payload.size();
        send_copied(head, payload);
        return true;
    }

    std::size_t send_gathered(std::span<const GatheredFrame> frames) {
        const std::size_t taken = link_->send_gathered(frames);
        for (const GatheredFrame& frame : frames.first(taken)) bytes_sent_ += frame.payload.size;
        return taken;
    }
    bool in_burst() const noexcept { return link_->in_burst(); }

    void send_control(ConstBytes head) {
        if (link_ == nullptr) return;
        if (ready()) return send(head);
        backlog_.push_back(Frame(head.begin(), head.end()));
    }

    void send_backlog() {
        for (; !backlog_.empty() && link_->has_room(); backlog_.pop_front()) send(backlog_.front());
        while (backlog_.empty() && !after_backlog_.empty()) after_backlog_.pop_front().run();
    }
    bool idle() const noexcept { return backlog_.empty() && after_backlog_.empty(); }
    bool has_backlog() const noexcept { return !backlog_.empty(); }
    void after_backlog(Runnable& job) noexcept { after_backlog_.push_back(job); }

    /// Whether the link has yet to read a payload from `source`.
    bool borrowed(const void* source) const noexcept {
        return link_ != nullptr && last_source_ == source && link_->borrowing();
    }
    /// Makes the link copy what it has yet to read from `source`.
    void reclaim(const void* source) {
        if (borrowed(source)) link_->stop_borrowing();
    }

    std::size_t bytes_sent() const noexcept { return bytes_sent_; }

    void close() noexcept {
        link_ = nullptr;
        backlog_.clear();
    }

private:
    using Frame = RecycledVector<std::byte>;

    Link* link_;
    LinkLimits limits_;
    std::uint64_t abilities_;
    Queue<Frame> backlog_;
    List<Runnable> after_backlog_;
    const void* last_source_ = nullptr;
    std::size_t bytes_sent_ = 0;
};

}  // namespace belay::detail
