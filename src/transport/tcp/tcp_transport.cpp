#include "transport/tcp/tcp_transport.hpp"

#include "transport/control_socket.hpp"
#include "transport/tcp/exchange_poller.hpp"
#include "transport/tcp/tcp_reader.hpp"
#include "transport/tcp/tcp_writer.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>

#include <mutex>

namespace belay::detail {

namespace {

// A send this long after the last one is not part of a burst, and has nothing to wait for.
constexpr Duration burst_gap = std::chrono::microseconds(100);
// After this long, the peer has worked off what came before.
constexpr Duration stream_gap = std::chrono::milliseconds(1);

// Each system call ends in a short packet, which costs more than copying these to share one with others.
constexpr std::size_t largest_copy = 16 * kibibyte, largest_copy_in_burst = 128 * kibibyte;

// What the kernel has queued cannot be overtaken by a recall or a small message.
constexpr std::size_t most_unsent = 256 * kibibyte;

// Within one host, an algorithm that paces, as BBR does, only costs time.
void forgo_pacing(const Descriptor& socket) noexcept {
    constexpr std::string_view plainest = "reno";
    setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, plainest.data(), plainest.size());
}

class TcpLink final : public Link {
public:
    TcpLink(Loop& loop, Descriptor socket, Liveness liveness, std::shared_ptr<TcpReader::Scratch> scratch)
        : loop_(loop),
          socket_(std::move(socket)),
          writer_(socket_),
          reader_(socket_, std::move(scratch)),
          relayed_(liveness.relayed),
          heartbeat_(loop, socket_, liveness, [this] { ping(); }) {
        limits_.max_payload = loop.options().tcp.piece_size;
        limits_.max_copied_payload = std::min(largest_copy, limits_.max_payload);
        limits_.max_gathered_bytes = std::min(TcpWriter::within_sixteen_packets, limits_.max_payload);
        set_socket_option(socket_, IPPROTO_TCP, TCP_NOTSENT_LOWAT,
                          static_cast<int>(std::min(limits_.max_payload, most_unsent)));
        if (SocketAddress::local_of(socket_).ip() == SocketAddress::peer_of(socket_).ip())
            forgo_pacing(socket_);
    }

    void start(LinkEvents& events) override {
        events_ = &events;
        watch_.start(loop_.reactor(), socket_.get(), EPOLLIN);
        heartbeat_.start([&events](const Error& error) { events.on_path_lost(error); });
    }

    void stop() noexcept override {
        heartbeat_.stop();
        writer_.write();  // An abort should lose as few finished sends as possible.
        cork(false);
        poller_.stop();
        watch_.stop();
        flush_job_.unlink();
        trim_timer_.stop();
        reader_.stop();
        socket_ = {};
    }

    void send(ConstBytes head, std::span<const Piece> payload) override {
        const auto lock = lock_writer();
        const bool joins_burst = holds_frames_back();
        writer_.add(head, payload, joins_burst ? largest_copy_in_burst : largest_copy);
        if (!joins_burst) cork(false);
        if (!blocked_ && (!(joins_burst || answering_) || !writer_.has_room())) write();
        has_room_ = writer_.has_room();
        loop_.before_sleep(flush_job_);
    }

    std::size_t send_gathered(std::span<const GatheredFrame> frames) override {
        const auto lock = lock_writer();
        std::size_t taken = 0;
        if (!blocked_) {
            cork(loop_.keeps_turning() && !relayed_);  // A ping from the pulse's thread must not wait.
            taken = writer_.write_gathered(frames);
            on_written(taken == frames.size() && writer_.empty());
        }
        has_room_ = !blocked_;
        has_just_gathered_ = true;
        loop_.before_sleep(flush_job_);
        return taken;
    }
    bool in_burst() const noexcept override {
        const auto lock = lock_writer();
        return holds_frames_back();
    }

    bool borrowing() const noexcept override {
        const auto lock = lock_writer();
        return writer_.borrowing();
    }
    void stop_borrowing() override {
        const auto lock = lock_writer();
        writer_.stop_borrowing();
    }

private:
    // Through a relay, the pulse's thread writes too.
    std::unique_lock<std::mutex> lock_writer() const {
        return relayed_ ? std::unique_lock(writer_mutex_) : std::unique_lock<std::mutex>();
    }

    bool holds_frames_back() const noexcept {
        return !writer_.empty() || (flush_job_.linked() && Clock::now() - last_write_ <= burst_gap);
    }

    // While it is corked, the socket keeps a short last packet for the next frames to fill.
    void cork(bool corked) noexcept {
        if (std::exchange(corked_, corked) != corked)
            set_socket_option(socket_, IPPROTO_TCP, TCP_CORK, corked ? 1 : 0);
    }

    // A task whose gathered sends have just succeeded is likely to make more.
    void flush() {
        resume_writing();
        const bool expects_more =
            std::exchange(has_just_gathered_, false) && loop_.keeps_turning() && loop_.has_ready_work();
        corked_&& expects_more ? loop_.before_sleep(flush_job_) : cork(false);
    }

    void on_ready(std::uint32_t events) {
        loop_.expect_descriptors();
        if ((events & EPOLLOUT) != 0) blocked_ = false;
        const std::size_t size = (events & ~std::uint32_t{EPOLLOUT}) != 0 ? read() : 0;
        if (socket_) resume_writing();
        if (socket_ && !blocked_) poller_.on_read(size);
    }

    std::size_t on_poll() {
        const std::size_t size = read();
        if (socket_ && (size != 0 || std::exchange(blocked_, false))) resume_writing();
        return size;
    }

    std::size_t read() {
        answering_ = true;
        const std::size_t size = reader_.read(*events_);
        answering_ = false;
        if (size != 0 && socket_) heartbeat_.on_input();
        return size;
    }

    void resume_writing() {
        if (!write_and_find_room()) return;
        has_room_ = true;
        events_->on_room();
    }

    bool write_and_find_room() {
        const auto lock = lock_writer();
        // A ping may have emptied the writer, and then write() only stops waiting for the socket.
        if (!blocked_ && (!writer_.empty() || awaiting_socket_)) write();
        return !has_room_ && !blocked_ && writer_.has_room();
    }

    void write() { on_written(writer_.write()); }

    // A socket that has failed counts as blocked: the failure is reported once its input has been read.
    void on_written(bool all_taken) {
        awaiting_socket_ = blocked_ = !all_taken;
        if (blocked_ && poller_.active()) poller_.hand_back();
        watch_.change(blocked_ ? EPOLLIN | EPOLLOUT : EPOLLIN);
        const TimePoint previous = std::exchange(last_write_, Clock::now());
        if (last_write_ - previous > stream_gap) writer_.start_small();
        poller_.on_write();
        if (!poller_.active()) loop_.expect_descriptors();
        trim_later();
    }

    void trim_later() {
        constexpr Duration shortest_interval = std::chrono::milliseconds(10);
        if (writer_.holds_much_memory() && trim_timer_.deadline() == never)
            loop_.start_after(trim_timer_, std::max(loop_.options().pool_idle_time, shortest_interval));
    }

    void trim() {
        const auto lock = lock_writer();
        writer_.trim();
        trim_later();
    }

    // A ping cannot go in the middle of a frame, but the rest of the frame is as good a sign of life.
    void ping() {
        const auto lock = lock_writer();
        if (writer_.empty()) writer_.add(std::as_bytes(std::span("", 0)), {}, 0);
        writer_.write();
        if (!relayed_) loop_.before_sleep(flush_job_);
    }

    Loop& loop_;
    Descriptor socket_;
    LinkEvents* events_ = nullptr;
    TcpWriter writer_;
    TcpReader reader_;
    Watch watch_{[this](std::uint32_t events) { on_ready(events); }};
    ExchangePoller poller_{loop_, socket_, watch_, [this] { return on_poll(); }};
    Job flush_job_{[this] { flush(); }};
    Timer trim_timer_{[this] { trim(); }};
    const bool relayed_;
    mutable std::mutex writer_mutex_;
    Heartbeat heartbeat_;
    TimePoint last_write_;
    bool corked_ = false;
    bool has_just_gathered_ = false;
    bool blocked_ = false;
    bool awaiting_socket_ = false;
    bool answering_ = false;  // The replies to one batch of input go out together.
};

class TcpSetup final : public LinkSetup {
public:
    TcpSetup(Loop& loop, std::shared_ptr<TcpReader::Scratch> scratch) noexcept
        : loop_(loop), scratch_(std::move(scratch)) {}

    std::unique_ptr<Link> finish(Stream& stream, Liveness liveness) override {
        return std::make_unique<TcpLink>(loop_, stream.release_socket(), liveness, scratch_);
    }
    std::string reason() const override { return "it needs no hardware"; }

private:
    Loop& loop_;
    std::shared_ptr<TcpReader::Scratch> scratch_;
};

class TcpTransport final : public Transport {
public:
    explicit TcpTransport(Loop& loop) : loop_(loop) {}

    std::unique_ptr<LinkSetup> begin(const SocketAddress& /*local*/) override {
        return std::make_unique<TcpSetup>(loop_, scratch_);
    }

private:
    Loop& loop_;
    // Left uninitialised, so that small messages make little of it resident.
    std::shared_ptr<TcpReader::Scratch> scratch_ = std::make_unique_for_overwrite<TcpReader::Scratch>();
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(Loop& loop) { return std::make_unique<TcpTransport>(loop); }

}  // namespace belay::detail
