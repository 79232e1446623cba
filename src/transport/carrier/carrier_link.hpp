#pragma once

#include "runtime/signal.hpp"
#include "transport/carrier/access_queue.hpp"
#include "transport/carrier/packet_stream.hpp"
#include "transport/lifeline.hpp"

namespace belay::detail {

/// A link over a Carrier. Its only fence, for a peer that does not answer a recall, is to close the endpoint.
class CarrierLink final : public Link, Poller, CarrierEvents {
public:
    CarrierLink(Loop& loop, std::unique_ptr<Carrier> carrier, std::uint64_t cookie);
    ~CarrierLink() override;

    // For the handshake, during which the loop already polls it.
    void connect(ConstBytes address, std::uint64_t peer_cookie);
    /// Succeeds when a packet has gone each way. Libraries connect only then, and need both ends polled for
    /// it.
    Operation<void> greet();
    void adopt_lifeline(Descriptor socket, Duration peer_timeout);

    void start(LinkEvents& events) override;
    void stop() noexcept override;
    std::vector<std::string> devices() const override { return carrier_->traits().devices; }
    void send(ConstBytes head, std::span<const Piece> payload) override;

    Result<std::unique_ptr<Exposure>> expose(Region& region, Bytes memory, Access access) override;
    std::unique_ptr<Import> import_key(const NativeKey& key, std::size_t size) override;
    bool can_post() noexcept override { return accesses_.has_room(); }
    void make_usable(const NativeRequest& request) override;
    Posted post(const NativeRequest& request) override;

private:
    class Exposed;

    std::size_t poll() override;
    bool arm() override;

    void on_sent(std::size_t slot) noexcept override;
    bool on_received(std::size_t slot, std::size_t size) noexcept override;
    void on_accessed(std::size_t access) noexcept override;
    void on_failure(const Error& error) noexcept override;

    std::size_t deliver();
    void drain();
    void report_loss(const Error& error);
    void flush() noexcept;
    void close_endpoint() noexcept;

    Loop& loop_;
    std::unique_ptr<Carrier> carrier_;
    PacketStream packets_;
    AccessQueue accesses_;
    List<Exposed> exposed_;
    std::optional<Lifeline> lifeline_;
    LinkEvents* events_ = nullptr;
    Signal<void> greetings_;
    std::optional<Error> failure_;
    bool open_ = true;
    bool has_news_ = false;  // which a library may bring without saying that it made progress

    Watch watch_;
    Timer look_timer_;
    Timer shrink_timer_;
    Job flush_job_;
    bool active_ = true;  // since it was last armed
    TimePoint idle_since_;
};

}  // namespace belay::detail
