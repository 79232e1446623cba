#pragma once

#include "drivers/verbs/send_queue.hpp"
#include "transport/verbs/keys.hpp"

namespace belay::detail::verbs {

class Stripe;
class VerbsLink;

/// One-sided requests, as work requests on the queue pairs of a link.
class VerbsRail final : public Rail {
public:
    explicit VerbsRail(VerbsLink& link);

    void on_peer_known(const Endpoint& peer) noexcept;
    /// Call it once the link has only the stripes that it will use.
    void on_connected();
    /// Completes the request that this work request ends.
    void on_succeeded(const SendQueue::Receipt& receipt, std::size_t index) noexcept;
    /// The peer's device refused a key of this request.
    void on_access_error(Cookie cookie) noexcept { refused_ = cookie; }
    void announce_progress() noexcept { rail_events_->on_rail_progress(); }

    std::unique_ptr<ExportedKey> export_key(Region& region, MemoryRange memory, Access access) override;
    std::unique_ptr<RemoteKey> import_key(const PackedKey& packed, std::size_t size) override;
    bool is_full() const noexcept override;
    Posted post(const RailRequest& request, Cookie cookie) override;
    [[gnu::nonnull]] Posted post_copy(const RailCopy& copy, Cookie cookie) noexcept override;
    SlowStep slow_registration(Region& region) override;
    bool lends_message(const Region& region, std::size_t size) const noexcept override;
    bool post_probe(Cookie cookie) noexcept override;
    unsigned distance_to(Region& region) override;
    bool quiesce() noexcept override;

private:
    [[gnu::noinline, gnu::nonnull]] Posted post_registered(const RailCopy& copy, Cookie cookie) noexcept;
    [[gnu::noinline]] Posted submit() noexcept;
    bool has_room() const noexcept;
    bool goes_inline(Verb verb, std::size_t size) const noexcept;
    bool goes_inline(const RailRequest& request, const Extent& extent) const noexcept;
    void add_atomic(const RailRequest& request, Cookie cookie) noexcept;
    /// Returns the index of the stripe that is to carry `request`, unless the first queue pair is.
    std::optional<std::size_t> choose_stripe(const RailRequest& request) noexcept;
    [[gnu::noinline]] void add_confirmed(SendQueue& queue, std::uint32_t rkey, const RailRequest& request,
                                         const ibv_mr* memory, Cookie cookie, unsigned flags) noexcept;
    /// Returns the last work request.
    ibv_send_wr& add_copies(SendQueue& queue, std::uint32_t rkey, const RailRequest& request,
                            const ibv_mr* memory, Cookie cookie, unsigned flags) noexcept;
    std::size_t gather(const RailRequest& request, std::size_t first) const noexcept;

    VerbsLink& link_;
    KeyRing keys_;
    Use local_use_;
    const void* local_domain_;
    std::size_t stripe_turn_ = 0;
    std::size_t room_for_request_;
    std::size_t atomics_pending_ = 0;
    Cookie refused_ = nullptr;
    bool has_atomics_ = false;
};

}  // namespace belay::detail::verbs
