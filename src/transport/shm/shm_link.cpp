#include "transport/shm/shm_link.hpp"

#include "base/rare.hpp"
#include "transport/control_socket.hpp"
#include "transport/shm/ring.hpp"
#include "transport/shm/shm_rail.hpp"

namespace belay::detail::shm {

namespace {

constexpr std::size_t frames_per_turn = 64;

class ShmLink final : public Link, Poller {
public:
    ShmLink(Loop& loop, std::shared_ptr<Channel> channel, Descriptor socket)
        : loop_(loop),
          channel_(std::move(channel)),
          mine_(channel_->mine()),
          theirs_(channel_->theirs()),
          writer_(channel_->outgoing_ring(), theirs_.consumed),
          reader_(channel_->incoming_ring(), mine_.consumed),
          rail_(loop, channel_, loop.options().shm.cross_memory),
          control_(loop, std::move(socket), {}),
          flush_job_([this] { wake_peer(End::until_frames); }) {
        limits_ = {.max_payload = writer_.max_payload(), .max_copied_payload = writer_.max_payload()};
    }

    void start(LinkEvents& events) override {
        events_ = &events;
        control_.start([this](const Error& error) { on_peer_gone(error); });
        doorbell_watch_.start(loop_.reactor(), channel_->fd(), EPOLLIN | EPOLLRDHUP);
        loop_.wake(*this);
    }

    void stop() noexcept override {
        stopped_ = true;
        Poller::unlink();
        flush_job_.unlink();
        doorbell_watch_.stop();
        control_.stop();
        channel_->hang_up();
    }

    void send(ConstBytes head, std::span<const Piece> payload) override {
        write(head.size(), size_of(payload), [=](std::byte* frame) { copy_frame(frame, head, payload); });
    }
    [[gnu::flatten]] void send_copied(ConstBytes head, ConstBytes payload) override {
        write(head.size(), payload.size(), [=](std::byte* frame) { copy_frame(frame, head, payload); });
    }

    Rail* rail() noexcept override { return &rail_; }

private:
    // A frame is visible at once. Only the fence before looking for a sleeper is shared by a burst.
    template <class Fill>
    void write(std::size_t head_size, std::size_t payload_size, Fill fill) noexcept {
        const bool in_burst = std::exchange(last_send_turn_, loop_.turns()) == loop_.turns();
        writer_.write(head_size, payload_size, in_burst, fill);
        has_room_ = writer_.has_room();
        if (in_burst && theirs_.sleep.load(std::memory_order_relaxed) == End::awake) {
            if (flush_job_.linked()) return;
            loop_.before_sleep(flush_job_);
        } else {
            wake_peer(End::until_frames);
            writer_.prefetch_like(head_size + payload_size);
        }
        loop_.wake(*this);
    }

    std::size_t poll() override { return reader_.has_record() || asleep_ || !has_room_ ? serve() : 0; }

    [[gnu::noinline, gnu::flatten]] std::size_t serve() {
        // In an exchange an answer is likely, so its cache line is fetched during the work.
        if (std::exchange(last_serve_turn_, loop_.turns()) <= last_send_turn_) writer_.prefetch_next();
        if (std::exchange(asleep_, false)) mine_.sleep.store(End::awake, std::memory_order_relaxed);
        std::size_t work = deliver(frames_per_turn);
        if (!has_room_ && !stopped_ && writer_.has_room()) {
            has_room_ = true;
            events_->on_room();
            ++work;
        }
        return work;
    }

    std::size_t deliver(std::size_t most) {
        std::size_t count = 0;
        for (ConstBytes head, payload; count < most && !stopped_; ++count) {
            const RingReader::Next next = reader_.read(head, payload);
            if (next == RingReader::Next::nothing) break;
            if (next == RingReader::Next::malformed) {
                report_malformed();
                break;
            }
            events_->on_frame(head, payload);
            if (reader_.publish()) wake_peer(End::until_frames_or_room);
        }
        return count;
    }

    BELAY_RARE void report_malformed() { events_->on_link_lost(malformed_frame()); }

    // With wake_peer(), this is Dekker's protocol: either the sleeper sees the work, or its peer the sleeper.
    bool arm() override {
        asleep_ = true;
        mine_.sleep.store(has_room_ ? End::until_frames : End::until_frames_or_room,
                          std::memory_order_relaxed);
        std::atomic_thread_fence(std::memory_order_seq_cst);
        return !reader_.has_record() && (has_room_ || !writer_.has_room());
    }

    void wake_peer(End::Sleep reason) noexcept {
        std::atomic_thread_fence(std::memory_order_seq_cst);
        if (theirs_.sleep.load(std::memory_order_relaxed) >= reason) ring_doorbell();
    }

    [[gnu::noinline]] void ring_doorbell() noexcept {
        // If the socket is full, what fills it wakes the peer.
        if (theirs_.sleep.exchange(End::awake) != End::awake) channel_->send({Notice::doorbell});
    }

    void on_doorbell(std::uint32_t events) {
        rail_.read_socket();
        if ((events & EPOLLRDHUP) != 0) return on_peer_gone(hang_up_error(0));
        loop_.wake(*this);
    }

    void on_peer_gone(const Error& error) {
        deliver(reader_.size() / (cache_line / 2));
        if (!stopped_) events_->on_link_lost(error);
    }

    Loop& loop_;
    std::shared_ptr<Channel> channel_;
    End& mine_;
    End& theirs_;
    RingWriter writer_;
    RingReader reader_;
    LinkEvents* events_ = nullptr;
    std::uint64_t last_send_turn_ = 0;
    std::uint64_t last_serve_turn_ = 0;
    bool asleep_ = false;
    bool stopped_ = false;

    ShmRail rail_;
    ControlSocket control_;
    Watch doorbell_watch_{[this](std::uint32_t events) { on_doorbell(events); }};
    Job flush_job_;
};

}  // namespace

std::unique_ptr<Link> make_link(Loop& loop, std::shared_ptr<Channel> channel, Descriptor socket) {
    return std::make_unique<ShmLink>(loop, std::move(channel), std::move(socket));
}

}  // namespace belay::detail::shm
