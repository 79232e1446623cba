#pragma once

#include "runtime/signal.hpp"
#include "transport/carrier/carrier_rail.hpp"
#include "transport/carrier/packet_stream.hpp"
#include "transport/carrier/poll_pace.hpp"
#include "transport/control_socket.hpp"

namespace belay::detail {

/// A link over a Carrier. It also polls the carrier for its rail.
class CarrierLink final : public Link, Poller, CarrierEvents {
public:
    CarrierLink(Loop& loop, std::unique_ptr<Carrier> carrier, std::uint64_t cookie);
    ~CarrierLink() override;

    // The handshake calls these. Up to attach(), the link leaves the loop alone and may be on any thread.
    void connect(ConstBytes address, std::uint64_t peer_cookie);
    /// Sends the first packet. Libraries connect only on first use.
    void greet() noexcept;
    void attach();
    /// Succeeds when a packet has come back.
    Operation<void> greeted() { return greetings_.wait(loop_); }
    void adopt_socket(Descriptor socket, Liveness liveness);

    void start(LinkEvents& events) override;
    void stop() noexcept override;
    std::vector<std::string> devices() const override { return carrier_->traits().devices; }
    void send(ConstBytes head, std::span<const Piece> payload) override;
    Rail* rail() noexcept override { return &rail_; }

private:
    std::size_t poll() override;
    bool arm() override;

    void on_sent(std::size_t slot) noexcept override;
    bool on_received(std::size_t slot, std::size_t size) noexcept override;
    void on_request_done(std::size_t index) noexcept override;
    void on_failure(const Error& error) noexcept override;

    std::size_t deliver();
    void drain() override;
    void report_loss(const Error& error);
    void flush() noexcept;
    void wake() noexcept;
    void nudge_when_quiet() noexcept;
    void cut_for_fence(std::uint64_t key_address) noexcept;
    void stop_using_carrier() noexcept;

    Loop& loop_;
    std::unique_ptr<Carrier> carrier_;
    PacketStream packets_;
    CarrierRail rail_;
    std::optional<ControlSocket> control_;
    LinkEvents* events_ = nullptr;
    Signal<void> greetings_;
    std::optional<Error> failure_;
    bool attached_ = false;
    bool open_ = true;
    bool had_event_ = false;  // A library may call back without saying that it made progress.

    Watch watch_;
    Timer poll_timer_;
    Timer shrink_timer_;
    Job flush_job_{[this] { flush(); }};
    PollPace pace_;

    Timer nudge_timer_{[this] { nudge_when_quiet(); }};
    unsigned ticks_since_post_ = 0;
    unsigned unanswered_nudges_ = 0;
};

}  // namespace belay::detail
