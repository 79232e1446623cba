// Frames are packed into slots and sent into receives that the peer has posted. Each slot, and each write
// with an immediate, takes one credit, so the receiver is never "not ready" and a stalled peer never blocks
// the queue pair. Credits return in the immediate value of a send, which is empty if there are no frames.
#pragma once

#include "drivers/verbs/device_set.hpp"
#include "drivers/verbs/send_queue.hpp"
#include "drivers/verbs/slots.hpp"
#include "transport/lifeline.hpp"
#include "transport/link.hpp"
#include "transport/verbs/keys.hpp"

#include <optional>

namespace belay::detail::verbs {

class VerbsLink final : public Link, CompletionSink {
public:
    /// Throws if the worker's options do not suit `route`.
    static Settings settings_for(const Options& options, const Route& route);

    VerbsLink(Loop& loop, QueuePairResources resources);
    ~VerbsLink() override { stop(); }

    const QueuePair& queue_pair() const noexcept { return queue_pair_; }
    /// Returns the MTU.
    std::size_t connect(const Endpoint& peer);
    void adopt_lifeline(Descriptor socket, Duration peer_timeout);

    void start(LinkEvents& events) override;
    void stop() noexcept override;
    std::vector<std::string> devices() const override { return {device_.name()}; }

    void send(ConstBytes head, std::span<const Piece> payload) override;
    void send_copied(ConstBytes head, ConstBytes payload) override;

    Result<std::unique_ptr<Exposure>> expose(Region& region, Bytes memory, Access access) override;
    std::unique_ptr<Import> import_key(const NativeKey& key, std::size_t size) override;
    bool can_post() noexcept override;
    void make_usable(const NativeRequest& request) override;
    Posted post(const NativeRequest& request) override;
    Posted try_post(const NativeRequest& request) override;

private:
    std::byte* add_frame(std::size_t head_size, std::size_t payload_size) noexcept;
    void seal_slot() noexcept;
    [[gnu::noinline]] void add_open_slot() noexcept;
    void add_send(Bytes contents) noexcept;
    void add_atomic(const NativeRequest& request, const RemoteKey& remote) noexcept;
    ibv_send_wr& add_copy(Verb verb, const Extent& first, ibv_mr* memory, const RemoteKey& remote,
                          SendQueue::Receipt receipt) noexcept;
    void add_copies(const NativeRequest& request, const RemoteKey& remote);
    std::size_t gather(const NativeRequest& request, std::size_t first) const noexcept;
    bool goes_inline(Verb verb, std::size_t size) const noexcept;
    void bind(ibv_mw* window, std::uint32_t key, const ibv_mw_bind_info& info) noexcept;
    void submit() noexcept;
    [[gnu::noinline]] void flush() noexcept;
    void update_room() noexcept;

    void on_completion(const ibv_wc& completion) override;
    void deliver_early();
    void on_sent(const ibv_wc& completion);
    void on_received(const ibv_wc& completion);
    void deliver_frames(ConstBytes frames);
    int post_receive(std::size_t slot) noexcept;
    void lose(const Error& error);
    BELAY_RARE void fail(const Error& error);
    BELAY_RARE void fail(ibv_wc_status status);
    BELAY_RARE void fail_to(const char* action, int status);
    BELAY_RARE void keep_for_later(const ibv_wc& completion);

    Loop& loop_;
    const VerbsOptions& options_;
    Device& device_;
    std::shared_ptr<CompletionQueue> completions_;
    std::shared_ptr<Monitor> monitor_;
    Slots slots_;
    QueuePair queue_pair_;
    std::uint64_t id_;
    SendQueue send_queue_;
    KeyRing keys_;
    Alarm alarm_;
    std::optional<Lifeline> lifeline_;
    LinkEvents* events_ = nullptr;
    Job flush_job_;
    Job early_job_;
    std::vector<ibv_wc> early_;  // the peer may be done with the handshake first

    std::uint64_t last_submit_turn_ = ~std::uint64_t{0};
    std::size_t credits_ = 0;
    std::size_t credits_owed_ = 0;
    std::size_t next_slot_ = 0;
    std::byte* open_slot_ = nullptr;
    std::size_t slots_in_use_ = 0;
    std::size_t slot_filled_ = 0;  // of the open slot; there is none if this is zero
    std::size_t request_bytes_pending_ = 0;
    std::size_t atomics_pending_ = 0;
    bool has_atomics_ = false;
    bool stopped_ = false;
};

}  // namespace belay::detail::verbs
