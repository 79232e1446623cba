#include "transport/shm/shm_link.hpp"

#include "transport/control_socket.hpp"
#include "transport/shm/frame_reader.hpp"
#include "transport/shm/shm_rail.hpp"

namespace belay::detail::shm {

namespace {

constexpr std::size_t frames_per_turn = 128;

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
        Poller::unlink();
        flush_job_.unlink();
        doorbell_watch_.stop();
        control_.stop();
        channel_->hang_up();
    }

    void send(ConstBytes head, std::span<const Piece> payload) override {
        write(head.size(), size_of(payload), [=](std::byte* frame) { copy_frame(frame, head, payload); });
    }
    void send_copied(ConstBytes head, ConstBytes payload) override {
        if (head.size() != usual_head_size) return send_in_ring(head, payload);
        payload.size() <= few_bytes ? send_few_bytes(head, payload) : send_larger(head, payload);
    }
    [[gnu::flatten]] bool try_land(ConstBytes head, ConstBytes payload) override {
        Landed landed{};
        if (!landing_writer_.try_copy(payload, landed)) return false;
        announce(head.data(), landed);
        return true;
    }

    Rail* rail() noexcept override { return &rail_; }

private:
    // Each way is a function of its own, so that the shortest ones save no registers.
    [[gnu::noinline, gnu::flatten]] void send_few_bytes(ConstBytes head, ConstBytes payload) noexcept {
        write(usual_head_size, payload.size(), [=](std::byte* frame) {
            std::memcpy(frame, head.data(), usual_head_size);
            copy_few_bytes(frame + usual_head_size, payload.data(), payload.size());
        });
    }
    [[gnu::noinline, gnu::flatten]] void send_larger(ConstBytes head, ConstBytes payload) noexcept {
        static_assert(few_bytes >= cache_line);
        if (!landing_writer_.can_copy_small(payload.size())) return land_or_send(head, payload);
        announce(head.data(), landing_writer_.copy_small(payload));
    }
    [[gnu::noinline]] void land_or_send(ConstBytes head, ConstBytes payload) noexcept {
        if (payload.size() > largest_landing || !try_land(head, payload)) send_in_ring(head, payload);
    }
    void announce(const std::byte* head, Landed landed) noexcept {
        const auto fill = [&](std::byte* frame) {
            std::memcpy(frame, head, usual_head_size);
            std::memcpy(frame + usual_head_size, &landed, sizeof landed);
        };
        write(usual_head_size, sizeof landed, fill, Ring::Payload::landed);
        landing_writer_.prefetch_next();
    }
    [[gnu::noinline, gnu::flatten]] void send_in_ring(ConstBytes head, ConstBytes payload) noexcept {
        write(head.size(), payload.size(), [=](std::byte* frame) { copy_frame(frame, head, payload); });
    }

    // A frame is visible at once. Only the fence before looking for a sleeper is shared by a burst.
    template <class Fill>
    void write(std::size_t head_size, std::size_t payload_size, Fill fill,
               Ring::Payload payload = Ring::Payload::here) noexcept {
        if (last_send_turn_ == loop_.turns()) {
            writer_.write(head_size, payload_size, true, fill, payload);
            has_room_ = writer_.has_room();
            if (!flush_job_.linked() || !peer_is_awake()) after_write_in_burst();
        } else {
            writer_.write(head_size, payload_size, false, fill, payload);
            after_lone_write(head_size + payload_size);
        }
    }
    [[gnu::noinline]] void after_write_in_burst() noexcept {
        peer_is_awake() ? loop_.before_sleep(flush_job_) : wake_peer(End::until_frames);
        loop_.wake(*this);
    }
    [[gnu::noinline, gnu::flatten]] void after_lone_write(std::size_t size) noexcept {
        last_send_turn_ = loop_.turns();
        has_room_ = writer_.has_room();
        wake_peer(End::until_frames);
        writer_.prefetch_like(size);
        loop_.expect_answer();
        loop_.wake(*this);
    }
    bool peer_is_awake() const noexcept {
        return theirs_.sleep.load(std::memory_order_relaxed) == End::awake;
    }

    std::size_t poll() override {
        reader_.ring.prefetch_next();
        if (asleep_ || !has_room_) return serve();
        if (!reader_.ring.has_record()) return 0;
        // In an exchange an answer is likely, so its cache line is fetched during the work.
        if (std::exchange(last_serve_turn_, loop_.turns()) > last_send_turn_) return serve();
        writer_.prefetch_next();
        return loop_.awaits_lone_answer() ? deliver_one() : serve();
    }

    // Looking for a second frame may have to wait for another cache line.
    [[gnu::noinline, gnu::flatten]] std::size_t deliver_one() {
        return !reader_.ring.owes_room() && reader_.try_deliver_one(*events_) ? 1 : deliver(1);
    }

    [[gnu::noinline]] std::size_t serve() {
        if (std::exchange(asleep_, false)) mine_.sleep.store(End::awake, std::memory_order_relaxed);
        std::size_t work = deliver(frames_per_turn);
        if (!has_room_ && !stopped_ && writer_.has_room()) {
            has_room_ = true;
            events_->on_room();
            ++work;
        }
        return work;
    }

    [[gnu::noinline, gnu::flatten]] std::size_t deliver(std::size_t most) {
        std::size_t count = 0;
        for (std::size_t delivered = 1; delivered > 0 && count < most && !stopped_; count += delivered) {
            delivered =
                reader_.ring.has_record() ? reader_.deliver_next(*events_, most - count, count > 0) : 0;
            if (!stopped_) publish();
        }
        reader_.is_behind = count == frames_per_turn;
        return count;
    }

    void publish() noexcept {
        if (reader_.ring.publish()) wake_peer(End::until_frames_or_room);
    }

    void on_notice(Notice notice, const Descriptor& file) noexcept {
        if (notice.kind == Notice::landing) landing_writer_.attach(file);
        // A peer could change a message that has landed, even after the user has checked it.
        if (notice.kind == Notice::wants_landing && loop_.options().path != Path::checked)
            reader_.landing.offer_area(*channel_);
    }

    // With wake_peer(), this is Dekker's protocol: either the sleeper sees the work, or its peer the sleeper.
    bool arm() override {
        asleep_ = true;
        mine_.sleep.store(has_room_ ? End::until_frames : End::until_frames_or_room,
                          std::memory_order_relaxed);
        std::atomic_thread_fence(std::memory_order_seq_cst);
        return !reader_.ring.has_record() && (has_room_ || !writer_.has_room());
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
        deliver(reader_.ring.size() / (cache_line / 2));
        if (!stopped_) events_->on_link_lost(error);
    }

    Loop& loop_;
    std::shared_ptr<Channel> channel_;
    End& mine_;
    End& theirs_;
    RingWriter writer_;
    FrameReader reader_;
    LandingWriter landing_writer_;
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
