#pragma once

#include "connection/scatter.hpp"
#include "connection/wire.hpp"
#include "transport/link.hpp"

namespace belay::detail {

class ReceiveWindow;
class SendWindow;
class Session;

/// Takes each event of a link to the part of the session that it is for. A part throws if the peer breaks the
/// protocol, and that ends this connection alone.
class Dispatcher final : public LinkEvents, Immovable {
public:
    explicit Dispatcher(Session& session) noexcept : session_(session) {}

    void on_frame(ConstBytes head, ConstBytes payload) override;
    void on_frame_ahead(ConstBytes head) noexcept override;
    void on_landed_frame(ConstBytes head, Buffer&& payload) override;
    void on_small_frames(std::span<const SmallFrame> frames) override;
    void on_landed_frames(std::span<const LandedFrame> frames, BufferState& block) override;
    void on_frame_head(ConstBytes head, std::size_t payload_size) override;
    std::size_t payload_destination(std::span<Piece> pieces) override;
    void on_payload(std::size_t size) override;
    void on_immediate(std::uint32_t value) override;
    void on_room() override;
    void on_link_lost(const Error& error) override;

    /// Counts what has arrived, apart from the usual messages.
    std::uint64_t events() const noexcept { return events_; }

private:
    template <class Handler>
    void guarded(Handler handler) noexcept;
    template <class Payload>
    bool try_usual_message(ConstBytes head, Payload& payload) noexcept;
    template <class Frame, class Deliver, class... Block>
    void on_run(std::span<const Frame> frames, Deliver deliver, Block&... block) noexcept;

    [[gnu::noinline]] void on_unusual_frame(ConstBytes head, ConstBytes payload) noexcept;
    [[gnu::noinline]] void on_unusual_landed_frame(ConstBytes head, Buffer& payload) noexcept;
    [[gnu::noinline]] void on_other_frame(ConstBytes head, ConstBytes payload) noexcept;
    void begin_frame(ConstBytes head, std::size_t payload_size);
    void on_control(ConstBytes head);
    void on_credit(const wire::Credit& frame);
    std::pair<SendWindow&, ReceiveWindow&> windows_of(wire::Lane lane);
    bool may_place() noexcept;
    void end_frame();

    Session& session_;
    std::uint64_t events_ = 0;
    std::uint64_t probed_turn_ = 0;
    wire::Kind kind_{};  // The arriving frame's kind, or zero if the frame is being ignored.
    Placement placement_;
    std::size_t payload_left_ = 0;
};

}  // namespace belay::detail
