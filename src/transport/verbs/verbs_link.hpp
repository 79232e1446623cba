// Frames are packed into slots and sent into receives that the peer has posted. Each slot, and each write
// with an immediate, takes one credit. So a stalled peer never blocks the queue pair, unless many connections
// have used up the receives that they share. Credits return in the immediate value of a send, which is empty
// if there are no frames.
#pragma once

#include "drivers/verbs/device_set.hpp"
#include "drivers/verbs/send_queue.hpp"
#include "runtime/signal.hpp"
#include "transport/control_socket.hpp"
#include "transport/framing.hpp"
#include "transport/link.hpp"
#include "transport/verbs/flush_word.hpp"
#include "transport/verbs/shared_slots.hpp"
#include "transport/verbs/stripe.hpp"
#include "transport/verbs/verbs_rail.hpp"

#include <optional>

namespace belay::detail::verbs {

class VerbsLink final : public Link, CompletionSink, Receiver {
public:
    /// Throws if the worker's options do not suit `route`.
    static Settings settings_for(const Options& options, const Route& route);

    VerbsLink(Loop& loop, QueuePairResources resources, std::shared_ptr<SharedSlots> shared);
    ~VerbsLink() override;

    const QueuePair& queue_pair() const noexcept { return queue_pair_; }
    /// The one that carries frames is first.
    std::vector<Endpoint> endpoints() const;
    /// Only a link that may be one of several rails needs this. Call it before connect().
    FlushWord& add_flush_word() { return flush_word_.emplace(device_); }
    /// Returns the MTU. It may block, and may be called on another thread.
    std::size_t connect(std::span<const Endpoint> peer);
    /// Follows connect(), on the loop's thread.
    void on_connected();
    /// Succeeds when the peer's device has acknowledged `size` bytes of frames whose heads start with
    /// `filler`.
    Operation<void> probe(ConstBytes filler, std::size_t size);
    /// A link that is one rail of several has no socket.
    void adopt_socket(Descriptor socket, Liveness liveness);

    void start(LinkEvents& events) override;
    void stop() noexcept override;
    void drain() override;
    std::vector<std::string> devices() const override { return {device_.name()}; }
    Rail* rail() noexcept override { return &rail_; }

    void send(ConstBytes head, std::span<const Piece> payload) override;
    void send_copied(ConstBytes head, ConstBytes payload) override;

private:
    friend class Stripe;
    friend class VerbsRail;

    /// A frame may need one for the open slot, one for its own slot, a bind, and a return of credits.
    static constexpr std::size_t work_requests_per_frame = 4;

    [[gnu::noinline]] void send_in_slot(ConstBytes head, ConstBytes payload) noexcept;
    std::byte* add_frame(std::size_t head_size, std::size_t payload_size) noexcept;
    void seal_slot() noexcept;
    [[gnu::noinline]] void add_open_slot() noexcept;
    std::uint32_t take_credits_owed() noexcept;
    void add_send(ibv_sge contents) noexcept;
    void spend_credit() noexcept;
    bool owes_credits() const noexcept { return 2 * credits_owed_ >= options_.receive_queue_depth; }
    [[gnu::noinline]] void return_credits() noexcept;
    BELAY_RARE void add_window_work() noexcept;
    void submit() noexcept;
    bool flush_is_due() const noexcept { return flush_job_.linked(); }
    [[gnu::noinline]] void flush() noexcept;
    void update_room() noexcept;
    void on_posted() noexcept;
    BELAY_RARE void watch_for_loss() noexcept;
    void nudge_if_stuck() noexcept;

    void on_completion(const ibv_wc& completion) override;
    void on_received(const ibv_wc& completion, ConstBytes contents) override;
    [[gnu::noinline]] void on_unusual_receive(const ibv_wc& completion, ConstBytes contents);
    BELAY_RARE void keep_for_later(const ibv_wc& completion, ConstBytes contents);
    void on_early_completion(ibv_wc_status status);
    void deliver_early();
    void retire_through(const ibv_wc& completion) noexcept;
    [[gnu::noinline]] void retire_other(const SendQueue::Receipt& receipt) noexcept;
    [[gnu::noinline]] void on_sent_without_room();
    void deliver_frames(ConstBytes frames);

    /// Returns false if the device refuses to destroy a queue pair. It may then still touch memory.
    bool shut_down(KeyRing& keys) noexcept;
    void on_socket_lost(const Error& error);
    void lose(const Error& error);
    void lose_soon(const Error& error, Duration delay = {}) noexcept;
    BELAY_RARE void fail(const Error& error);
    BELAY_RARE void fail(ibv_wc_status status, const SendQueue& send_queue);
    BELAY_RARE void fail_send(const ibv_wc& completion);
    BELAY_RARE void fail_to(const char* action, int status);

    Loop& loop_;
    const VerbsOptions& options_;
    Device& device_;
    std::shared_ptr<CompletionQueue> completions_;
    std::shared_ptr<Monitor> monitor_;
    std::shared_ptr<SharedSlots> shared_;
    std::shared_ptr<ReceiveQueue> receives_;
    SendSlots slots_;
    AtomicResults atomic_results_;
    std::optional<FlushWord> flush_word_;
    QueuePair queue_pair_;
    SendQueue send_queue_;
    WindowQueue windows_;
    std::vector<std::unique_ptr<Stripe>> stripes_;
    std::size_t stripes_connected_ = 0;
    VerbsRail rail_;
    FailureWatch failure_watch_;
    std::optional<ControlSocket> control_;
    LinkEvents* events_ = nullptr;
    Job flush_job_;
    Job early_job_;
    // What happens before start(), as the peer may finish the handshake first.
    std::vector<std::pair<ibv_wc, std::vector<std::byte>>> early_;
    std::optional<Error> early_failure_;
    Signal<void> probed_;

    Error coming_loss_;
    Timer loss_timer_{[this] { lose(coming_loss_); }};

    Timer nudge_timer_{[this] { nudge_if_stuck(); }};
    bool watching_for_loss_ = false;

    std::uint64_t last_submit_turn_ = ~std::uint64_t{0};
    std::size_t credits_ = 0;
    std::size_t credits_owed_ = 0;
    // Their credit returns later than that of full slots, as a sender that runs short of it packs more in
    // each.
    const std::size_t most_credits_owed_for_small_frames_ = (3 * options_.receive_queue_depth / 4) - 1;
    std::array<std::byte, sizeof(FramePrefix) + usual_head_size + few_bytes> lone_frame_{};
    std::size_t lone_payload_limit_ = 0;  // Any smaller payload fits there, and goes inline.
    Slot* open_slot_ = nullptr;
    std::size_t slot_filled_ = 0;  // Zero if no slot is open.
    bool delivering_ = false;      // From when the early completions have been delivered, until stop().
    bool stopped_ = false;
    bool ends_connection_ = false;  // Its failure is not one that another rail could make up for.
};

}  // namespace belay::detail::verbs
