#include "transport/carrier/carrier_link.hpp"

#include "transport/framing.hpp"

#include <algorithm>
#include <bit>

namespace belay::detail {

namespace {

using namespace std::chrono_literals;

// Without a descriptor to wait on, the next look comes after half as long as the link has been idle.
constexpr Duration shortest_rest = 50us;
constexpr Duration longest_rest = 50ms;
// A library may need a few rounds to get from its sockets to a completion.
constexpr int quiet_rounds_when_drained = 4;
constexpr int most_rounds_to_drain = 256;

}  // namespace

class CarrierLink::Exposed final : public Exposure, public ListNode<Exposed> {
public:
    Exposed(CarrierLink& link, std::unique_ptr<OpenWindow> window) noexcept
        : link_(&link),
          window_(std::move(window)),
          has_atomics_(link.carrier_->traits().has_atomics),
          atomic_domain_(link.carrier_->traits().atomic_domain) {
        link.exposed_.push_back(*this);
    }

    std::optional<NativeKey> hand_out() override {
        return window_ ? std::optional(std::bit_cast<NativeKey>(window_->key)) : std::nullopt;
    }

    // Closing a registration does not stop a transfer that has begun, and a cache may keep its key alive.
    bool fence(Peer peer) noexcept override {
        if (window_ && peer == Peer::holds_key) return false;
        if (window_ && peer == Peer::overdue) {
            link_->on_failure({Errc::peer_lost,
                               "the peer did not answer a recall within Options::revoke_grace, and only "
                               "closing the connection fences it"});
            link_->lifeline_->say_last_word(window_->key.address);
            link_->close_endpoint();
        }
        close();
        return true;
    }

    bool has_atomics() const noexcept override { return has_atomics_; }
    const void* atomic_domain() const noexcept override { return atomic_domain_; }

    void close() noexcept {
        unlink();
        window_.reset();
    }

private:
    CarrierLink* link_;  // valid while there is a window
    std::unique_ptr<OpenWindow> window_;
    bool has_atomics_;
    const void* atomic_domain_;
};

CarrierLink::CarrierLink(Loop& loop, std::unique_ptr<Carrier> carrier, std::uint64_t cookie)
    : loop_(loop),
      carrier_(std::move(carrier)),
      packets_(*carrier_, cookie),
      accesses_(*carrier_),
      // Part of a large packet completes nothing, but more is coming, and a sleep now would slow its sender.
      watch_([this](std::uint32_t) {
          has_news_ = true;
          loop_.wake(*this);
      }),
      look_timer_([this] { loop_.wake(*this); }),
      shrink_timer_([this] {
          packets_.shrink();
          loop_.wake(*this);
      }),
      flush_job_([this] { flush(); }) {
    const CarrierTraits& traits = carrier_->traits();
    limits_ = {.max_payload = packets_.max_payload(),
               .max_copied_payload = packets_.max_payload(),
               .max_request_bytes = std::min(AccessQueue::most_bytes / 4, traits.max_access_size),
               .max_request_extents = AccessQueue::most_extents,
               .frames_overtake_posts = true,
               .native_is_emulated = traits.devices.empty()};
}

CarrierLink::~CarrierLink() { close_endpoint(); }

void CarrierLink::connect(ConstBytes address, std::uint64_t peer_cookie) {
    packets_.set_peer_cookie(peer_cookie);
    carrier_->connect(address, *this);
    // By its edges, as some libraries' descriptors stay readable with nothing to do.
    if (carrier_->fd() >= 0) watch_.start(loop_.reactor(), carrier_->fd(), EPOLLIN | EPOLLET);
    loop_.wake(*this);
}

Operation<void> CarrierLink::greet() {
    packets_.greet();
    flush();
    return greetings_.wait(loop_);
}

void CarrierLink::adopt_lifeline(Descriptor socket, Duration peer_timeout) {
    lifeline_.emplace(loop_, std::move(socket), peer_timeout);
}

void CarrierLink::start(LinkEvents& events) {
    events_ = &events;
    lifeline_->start([this](const Error& error) {
        drain();
        report_loss(error);
    });
    loop_.wake(*this);
}

void CarrierLink::stop() noexcept {
    events_ = nullptr;
    flush();  // sends that have succeeded should not be lost to an abort, if that can be helped
    if (lifeline_) lifeline_->stop();  // first, to warn a peer that does not survive the rest
    close_endpoint();
    Poller::unlink();
}

void CarrierLink::close_endpoint() noexcept {
    if (!std::exchange(open_, false)) return;
    has_room_ = false;  // after a fence, so that what is sent waits for the next poll to fail it
    watch_.stop();
    look_timer_.stop();
    shrink_timer_.stop();
    flush_job_.unlink();
    while (!exposed_.empty()) exposed_.front().close();
    carrier_->close();
}

void CarrierLink::on_sent(std::size_t slot) noexcept {
    has_news_ = true;
    packets_.on_sent(slot);
}

bool CarrierLink::on_received(std::size_t slot, std::size_t size) noexcept {
    has_news_ = true;
    return packets_.on_received(slot, size);
}

void CarrierLink::on_accessed(std::size_t access) noexcept {
    has_news_ = true;
    accesses_.on_accessed(access);
}

void CarrierLink::on_failure(const Error& error) noexcept {
    if (failure_ || !open_) return;
    failure_ = error;
    loop_.wake(*this);
}

// ---- Sending

// The first frame of a turn goes at once; the rest share packets.
void CarrierLink::send(ConstBytes head, std::span<const Piece> payload) {
    if (!open_) return;
    packets_.add(head, payload);
    if (!flush_job_.linked()) {
        flush();
        loop_.before_sleep(flush_job_);
    }
    has_room_ = packets_.has_room();
}

void CarrierLink::flush() noexcept {
    if (!open_ || failure_) return;
    packets_.flush();
    accesses_.flush();
    active_ = true;
    loop_.wake(*this);
}

Result<std::unique_ptr<Exposure>> CarrierLink::expose(Region& region, Bytes memory, Access access) {
    try {
        return std::unique_ptr<Exposure>(new Exposed(
            *this, memory.empty() || !open_ ? nullptr : carrier_->open_window(region, memory, access)));
    } catch (const Exception& exception) {
        return exception.error();
    }
}

std::unique_ptr<Import> CarrierLink::import_key(const NativeKey& key, std::size_t /*size*/) {
    const auto unpacked = std::bit_cast<CarrierKey>(key);
    return open_ && unpacked.size <= unpacked.bytes.size() ? carrier_->import(unpacked) : nullptr;
}

void CarrierLink::make_usable(const NativeRequest& request) {
    if (open_) carrier_->make_usable(*request.local);
}

Posted CarrierLink::post(const NativeRequest& request) {
    if (request.local != nullptr && !carrier_->can_register(*request.local)) return {Posted::declined};
    accesses_.add(request);
    flush();
    return {Posted::pending};
}

// ---- Progress

std::size_t CarrierLink::poll() {
    const bool progressed = open_ && carrier_->progress();
    std::size_t work = std::exchange(has_news_, false) || progressed ? 1 : 0;
    if (packets_.broken())
        on_failure({Errc::protocol_error, "the peer sent a packet that it had no credit for"});
    if (packets_.heard_from_peer()) greetings_.succeed();
    work += deliver();
    if (work > 0) active_ = true;
    if (failure_) {
        greetings_.fail(*failure_);
        drain();
        Poller::unlink();
        report_loss(*failure_);
        return 1;
    }
    if (!open_) return work;
    packets_.flush();
    accesses_.flush();
    if (packets_.swollen() && shrink_timer_.deadline() == never)
        loop_.start_after(shrink_timer_, loop_.options().pool_idle_time);
    const bool had_room = std::exchange(has_room_, packets_.has_room());
    if (events_ != nullptr && (work > 0 || has_room_ != had_room)) events_->on_room();
    return work;
}

std::size_t CarrierLink::deliver() {
    std::size_t count = 0;
    for (; events_ != nullptr; ++count) {
        if (const std::optional<std::uint64_t> previous = accesses_.take_finished()) {
            events_->on_native_done(*previous);
            continue;
        }
        const std::optional<ConstBytes> frames = open_ ? packets_.front() : std::nullopt;
        if (!frames) break;
        const bool whole = parse_whole_frames(*frames, [this](ConstBytes head, ConstBytes payload) {
            events_->on_frame(head, payload);
            return events_ != nullptr;
        });
        if (!whole && events_ != nullptr) events_->on_link_lost(malformed_frame());
        if (open_) packets_.pop_front();
    }
    return count;
}

// The end of a connection must not overtake what has arrived.
void CarrierLink::drain() {
    const bool may_poll = exposed_.empty() || carrier_->traits().survives_initiator;
    for (int round = 0, quiet = 0; round < most_rounds_to_drain && quiet < quiet_rounds_when_drained && open_;
         ++round) {
        const bool progressed = may_poll && carrier_->progress();
        quiet = deliver() > 0 || progressed ? 0 : quiet + 1;
    }
}

// The recall may have been lost with the endpoint, so an owner that cuts the link says which memory it was
// for.
void CarrierLink::report_loss(const Error& error) {
    if (events_ == nullptr) return;
    const std::optional<std::uint64_t> fenced = lifeline_->last_word();
    if (!fenced) return events_->on_link_lost(error);
    events_->on_link_lost(
        {fenced == accesses_.oldest_target() ? Errc::revoked : Errc::peer_lost,
         "the peer closed the connection to fence a lease, as this end had not answered its recall"});
}

bool CarrierLink::arm() {
    if (failure_) return false;
    const Carrier::Rest rest = carrier_->prepare_to_rest();
    if (rest == Carrier::Rest::not_yet || has_news_ || failure_) return false;
    // No descriptor tells when a library will take what it has turned down.
    if (rest == Carrier::Rest::on_descriptor && !packets_.stuck() && !accesses_.stuck() &&
        packets_.heard_from_peer())
        return true;
    const TimePoint now = loop_.now();
    if (std::exchange(active_, false)) idle_since_ = now;
    loop_.start_after(look_timer_, std::clamp((now - idle_since_) / 2, shortest_rest, longest_rest));
    return true;
}

}  // namespace belay::detail
