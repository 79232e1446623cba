#include "transport/shm/shm_link.hpp"

#include "base/rare.hpp"
#include "transport/control_socket.hpp"
#include "transport/shm/landing.hpp"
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
          landing_writer_(*channel_),
          rail_(loop, channel_, loop.options().shm.cross_memory, std::bind_front(&ShmLink::on_notice, this)),
          control_(loop, std::move(socket), {}),
          flush_job_([this] { wake_peer(End::until_frames); }) {
        limits_ = {.max_payload = writer_.max_payload(),
                   .max_copied_payload = writer_.max_payload(),
                   .max_landed_payload = largest_landing};
    }

    void start(LinkEvents& events) override {
        events_ = &events;
        control_.start([this](const Error& error) { on_peer_gone(error); });
        doorbell_watch_.start(loop_.reactor(), channel_->fd(), EPOLLIN | EPOLLRDHUP);
        loop_.wake(*this);
    }

    void stop() noexcept override {
        stopped_ = true;
        backlog_ = Backlog::none;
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
        if (head.size() != usual_head_size || payload.size() > few_bytes) return send_unusual(head, payload);
        write(usual_head_size, payload.size(), [=](std::byte* frame) {
            std::memcpy(frame, head.data(), usual_head_size);
            copy_few_bytes(frame + usual_head_size, payload.data(), payload.size());
        });
    }
    [[gnu::flatten]] bool try_land(ConstBytes head, ConstBytes payload) override {
        Landed landed{};
        if (!landing_writer_.try_copy(payload, landed)) return false;
        const auto fill = [&](std::byte* frame) {
            std::memcpy(frame, head.data(), usual_head_size);
            std::memcpy(frame + usual_head_size, &landed, sizeof landed);
        };
        write(usual_head_size, sizeof landed, fill, Ring::Payload::landed);
        landing_writer_.prefetch_next();
        return true;
    }

    [[gnu::flatten]] SmallFrame pull(std::uint64_t first_word) noexcept override {
        if (reader_.owes_room()) [[unlikely]]
            return publish_and_pull(first_word);
        reader_.prefetch_backlog();
        const SmallFrame frame = reader_.read_small(first_word);
        if (frame.head == nullptr) backlog_ = Backlog::none;
        return frame;
    }

    [[gnu::flatten]] LandedFrame pull_landed(std::uint64_t first_word,
                                             std::size_t largest) noexcept override {
        publish();
        reader_.prefetch_backlog();
        LandedFrame frame = reader_.read_landed<Landed>(first_word, [&](Landed place) {
            return place.size <= largest ? landing_reader_.take(place) : Buffer();
        });
        if (!frame.payload) backlog_ = Backlog::none;
        return frame;
    }

    Rail* rail() noexcept override { return &rail_; }

private:
    [[gnu::noinline, gnu::flatten]] void send_unusual(ConstBytes head, ConstBytes payload) noexcept {
        write(head.size(), payload.size(), [=](std::byte* frame) { copy_frame(frame, head, payload); });
    }

    // A frame is visible at once. Only the fence before looking for a sleeper is shared by a burst.
    template <class Fill>
    void write(std::size_t head_size, std::size_t payload_size, Fill fill,
               Ring::Payload payload = Ring::Payload::here) noexcept {
        const bool in_burst = std::exchange(last_send_turn_, loop_.turns()) == loop_.turns();
        writer_.write(head_size, payload_size, in_burst, fill, payload);
        has_room_ = writer_.has_room();
        if (in_burst && theirs_.sleep.load(std::memory_order_relaxed) == End::awake) {
            if (flush_job_.linked()) return;
            loop_.before_sleep(flush_job_);
        } else {
            wake_peer(End::until_frames);
            writer_.prefetch_like(head_size + payload_size);
            loop_.expect_answer();
        }
        loop_.wake(*this);
    }

    std::size_t poll() override {
        reader_.prefetch_next();
        return reader_.has_record() || asleep_ || !has_room_ ? serve() : 0;
    }

    [[gnu::noinline, gnu::flatten]] std::size_t serve() {
        // In an exchange an answer is likely, so its cache line is fetched during the work.
        const bool in_exchange = std::exchange(last_serve_turn_, loop_.turns()) <= last_send_turn_;
        if (in_exchange) writer_.prefetch_next();
        if (std::exchange(asleep_, false)) mine_.sleep.store(End::awake, std::memory_order_relaxed);
        // Looking for a second frame may have to wait for another cache line.
        std::size_t work = deliver(in_exchange && loop_.awaits_lone_answer() ? 1 : frames_per_turn);
        if (!has_room_ && !stopped_ && writer_.has_room()) {
            has_room_ = true;
            events_->on_room();
            ++work;
        }
        return work;
    }

    std::size_t deliver(std::size_t most) {
        std::size_t count = 0;
        RingReader::Next next{};
        for (ConstBytes head, payload; count < most && !stopped_; ++count) {
            next = reader_.read(head, payload);
            if (next == RingReader::Next::nothing) break;
            if (next == RingReader::Next::frame) [[likely]] {
                if (head.size() > usual_head_size && count > 0) events_->on_frame_ahead(reader_.next_head());
                events_->on_frame(head, payload);
            } else if (next == RingReader::Next::malformed || !deliver_landed(head, payload)) {
                report_malformed();
                break;
            }
            if (payload.size() > few_bytes) publish();
            if (backlog_ != Backlog::none) reader_.prefetch_backlog();
        }
        if (!stopped_) publish();
        const Backlog kind = next == RingReader::Next::frame ? Backlog::copied : Backlog::landed;
        backlog_ = count == frames_per_turn && !stopped_ ? kind : Backlog::none;
        return count;
    }

    [[gnu::noinline]] SmallFrame publish_and_pull(std::uint64_t first_word) noexcept {
        publish();
        return reader_.read_small(first_word);
    }

    void publish() noexcept {
        if (reader_.publish()) wake_peer(End::until_frames_or_room);
    }

    bool deliver_landed(ConstBytes head, ConstBytes place) {
        if (place.size() != sizeof(Landed)) return false;
        Buffer payload = landing_reader_.take(load_unaligned<Landed>(place.data()));
        if (!payload) return false;
        events_->on_landed_frame(head, std::move(payload));
        return true;
    }

    void on_notice(Notice notice, const Descriptor& file) noexcept {
        if (notice.kind == Notice::landing) landing_writer_.attach(file);
        // A peer could change a message that has landed, even after the user has checked it.
        if (notice.kind == Notice::wants_landing && loop_.options().path != Path::checked)
            landing_reader_.offer_area(*channel_);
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
    LandingWriter landing_writer_;
    LandingReader landing_reader_;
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
