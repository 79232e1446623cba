#include "transport/carrier/carrier_link.hpp"

#include "base/leak.hpp"
#include "transport/framing.hpp"
#include "transport/nudge.hpp"

namespace belay::detail {

namespace {

// A library may need a few rounds to get from its sockets to a completion.
constexpr int quiet_rounds_when_drained = 4;
constexpr int most_rounds_to_drain = 256;
// Each takes up one of the library's own receives for as long as the peer is stalled.
constexpr unsigned most_unanswered_nudges = 16;
constexpr unsigned nudges_per_burst = 2;

}  // namespace

CarrierLink::CarrierLink(Loop& loop, std::unique_ptr<Carrier> carrier, std::uint64_t cookie)
    : loop_(loop),
      carrier_(std::move(carrier)),
      packets_(*carrier_, cookie),
      rail_(
          *carrier_, [this] { wake(); }, [this](std::uint64_t address) { cut_for_fence(address); }),
      // Part of a large packet completes nothing, but more is coming, and a sleep now would slow its sender.
      watch_([this](std::uint32_t) {
          had_event_ = true;
          loop_.wake(*this);
      }),
      poll_timer_([this] { loop_.wake(*this); }),
      shrink_timer_([this] {
          packets_.shrink();
          loop_.wake(*this);
      }) {
    limits_ = {.max_payload = packets_.max_payload(), .max_copied_payload = packets_.max_payload()};
}

CarrierLink::~CarrierLink() {
    stop_using_carrier();
    // An endpoint that will not close may go on using the carrier's slots.
    if (!rail_.quiesce()) leak_on_purpose(carrier_.release());
}

void CarrierLink::connect(ConstBytes address, std::uint64_t peer_cookie) {
    packets_.set_peer_cookie(peer_cookie);
    carrier_->connect(address, *this);
}

void CarrierLink::greet() noexcept {
    packets_.greet();
    packets_.flush();
}

void CarrierLink::attach() {
    attached_ = true;
    carrier_->attach(*this, packets_.cookie());
    // The watch is edge-triggered, as some libraries' descriptors stay readable with nothing to do.
    if (carrier_->fd() >= 0) watch_.start(loop_.reactor(), carrier_->fd(), EPOLLIN | EPOLLET);
    loop_.wake(*this);
}

void CarrierLink::adopt_socket(Descriptor socket, Liveness liveness) {
    control_.emplace(loop_, std::move(socket), liveness);
}

void CarrierLink::start(LinkEvents& events) {
    events_ = &events;
    control_->start([this](const Error& error) {
        drain();
        report_loss(error);
    });
    loop_.wake(*this);
}

void CarrierLink::stop() noexcept {
    events_ = nullptr;
    flush();  // Sends that have succeeded should not be lost to an abort, if that can be helped.
    // The hang-up comes before the rail closes the endpoint, to warn a peer that would not survive that.
    if (control_) control_->stop();
    stop_using_carrier();
    Poller::unlink();
}

// The recall may be lost with the endpoint, so the peer is told over the socket which key the cut was for.
void CarrierLink::cut_for_fence(std::uint64_t key_address) noexcept {
    if (!open_) return;
    on_failure({Errc::peer_lost,
                "the peer did not answer a recall within Options::revoke_grace, and only closing the "
                "connection fences it"});
    control_->send_fenced_key(key_address);
    stop_using_carrier();
}

void CarrierLink::stop_using_carrier() noexcept {
    open_ = false;
    has_room_ = false;  // After a fence, what is sent waits for the next poll to fail it.
    watch_.stop();
    poll_timer_.stop();
    shrink_timer_.stop();
    nudge_timer_.stop();
    flush_job_.unlink();
}

void CarrierLink::on_sent(std::size_t slot) noexcept {
    had_event_ = true;
    packets_.on_sent(slot);
}

bool CarrierLink::on_received(std::size_t slot, std::size_t size) noexcept {
    had_event_ = true;
    unanswered_nudges_ = 0;
    return packets_.on_received(slot, size);
}

void CarrierLink::on_request_done(std::size_t index) noexcept {
    had_event_ = true;
    rail_.on_request_done(index);
}

void CarrierLink::on_failure(const Error& error) noexcept {
    if (failure_ || !open_) return;
    failure_ = error;
    rail_.stop();
    if (attached_) loop_.wake(*this);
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
    wake();
}

void CarrierLink::wake() noexcept {
    pace_.on_work();
    loop_.wake(*this);
    ticks_since_post_ = 0;
    if (carrier_->traits().needs_nudges && nudge_timer_.deadline() == never)
        loop_.start_after(nudge_timer_, nudge_interval(loop_.options()));
}

// A library does not say what its device has yet to deliver, so the end of every burst is nudged.
void CarrierLink::nudge_when_quiet() noexcept {
    if (!open_ || failure_ || unanswered_nudges_ == most_unanswered_nudges) return;
    if (ticks_since_post_++ > 0) {
        ++unanswered_nudges_;
        packets_.nudge();
        loop_.wake(*this);
    }
    if (ticks_since_post_ <= nudges_per_burst)
        loop_.start_after(nudge_timer_, nudge_interval(loop_.options()) * ticks_since_post_);
}

// ---- Progress

std::size_t CarrierLink::poll() {
    const bool progressed = open_ && carrier_->progress();
    std::size_t work = std::exchange(had_event_, false) || progressed ? 1 : 0;
    if (packets_.broken())
        on_failure({Errc::protocol_error, "the peer sent a packet that it had no credit for"});
    if (packets_.heard_from_peer()) greetings_.succeed();
    work += deliver();
    if (work > 0) pace_.on_work();
    if (failure_) {
        greetings_.fail(*failure_);
        drain();
        Poller::unlink();
        report_loss(*failure_);
        return 1;
    }
    if (!open_) return work;
    packets_.flush();
    if (packets_.can_shrink() && shrink_timer_.deadline() == never)
        loop_.start_after(shrink_timer_, loop_.options().pool_idle_time);
    const bool had_room = std::exchange(has_room_, packets_.has_room());
    if (events_ != nullptr && (work > 0 || has_room_ != had_room)) events_->on_room();
    return work;
}

std::size_t CarrierLink::deliver() {
    std::size_t count = events_ != nullptr && rail_.announce_progress() ? 1 : 0;
    for (; events_ != nullptr; ++count) {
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
    const bool may_poll = !rail_.has_keys() || carrier_->traits().survives_initiator;
    for (int round = 0, quiet = 0; round < most_rounds_to_drain && quiet < quiet_rounds_when_drained && open_;
         ++round) {
        const bool progressed = may_poll && carrier_->progress();
        quiet = deliver() > 0 || progressed ? 0 : quiet + 1;
    }
}

void CarrierLink::report_loss(const Error& error) {
    if (events_ == nullptr) return;
    const std::optional<std::uint64_t> fenced = control_->fenced_key();
    if (!fenced) return events_->on_link_lost(error);
    rail_.on_fenced_by_peer(*fenced);
    events_->on_link_lost(
        {Errc::peer_lost,
         "the peer closed the connection to fence a lease, as this end had not answered its recall"});
}

bool CarrierLink::arm() {
    if (failure_) return false;
    const Carrier::Sleep sleep = carrier_->prepare_to_sleep();
    if (sleep == Carrier::Sleep::not_yet || had_event_ || failure_) return false;
    // No descriptor tells when to retry a post that the library refused.
    if (sleep == Carrier::Sleep::on_descriptor && !packets_.stuck() && !rail_.needs_polling() &&
        packets_.heard_from_peer())
        return true;
    loop_.start_after(poll_timer_, pace_.next_sleep(loop_.now()));
    return true;
}

}  // namespace belay::detail
