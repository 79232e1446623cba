#pragma once

#include "transport/multirail/members.hpp"

namespace belay::detail::multirail {

class ChannelEvents {
public:
    /// A null member stands for the link over the handshake's socket.
    virtual void on_frame(Member* member, ConstBytes head, ConstBytes payload) noexcept = 0;
    virtual void on_room(Member* member) noexcept = 0;
    virtual void on_link_lost(Member* member, const Error& error) noexcept = 0;
    virtual void on_path_lost(Member* member, const Error& error) noexcept = 0;
    virtual void on_port_down(Member& member) noexcept = 0;
    virtual void on_rail_progress(Member& member) noexcept = 0;

protected:
    ~ChannelEvents() = default;
};

/// Tells a bond which of its links an event comes from.
class Channel final : public LinkEvents, public RailEvents {
public:
    Channel(ChannelEvents& bond, Member* member) noexcept : bond_(bond), member_(member) {}

    RailMask statuses_due = 0;  ///< The rails of which it has yet to send the newest Status.
    bool ack_due = false;

private:
    void on_frame(ConstBytes head, ConstBytes payload) override { bond_.on_frame(member_, head, payload); }
    void on_room() override { bond_.on_room(member_); }
    void on_link_lost(const Error& error) override { bond_.on_link_lost(member_, error); }
    void on_path_lost(const Error& error) override { bond_.on_path_lost(member_, error); }
    void on_port_down() override { bond_.on_port_down(*member_); }
    void on_rail_progress() noexcept override { bond_.on_rail_progress(*member_); }

    // A bond sends none of these.
    void on_frame_head(ConstBytes /*head*/, std::size_t /*payload_size*/) override { refuse(); }
    std::size_t payload_destination(std::span<Piece> /*pieces*/) override { return 0; }
    void on_payload(std::size_t /*size*/) override {}
    void on_immediate(std::uint32_t /*value*/) override { refuse(); }
    void refuse() {
        on_link_lost(
            {Errc::protocol_error, "the peer sent what a connection of several rails has no use for"});
    }

    ChannelEvents& bond_;
    Member* member_;
};

}  // namespace belay::detail::multirail
