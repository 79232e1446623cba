#pragma once

#include "drivers/verbs/send_queue.hpp"
#include "transport/verbs/keys.hpp"

namespace belay::detail::verbs {

class VerbsLink;

/// One-sided requests, as work requests on the queue pair of a link.
class VerbsRail final : public Rail {
public:
    explicit VerbsRail(VerbsLink& link);

    void on_connected(const Endpoint& peer) noexcept;
    /// Completes the request that this work request ends.
    void on_succeeded(const SendQueue::Receipt& receipt, std::size_t index) noexcept;
    /// The peer's device refused a key of this request.
    void on_access_error(Cookie cookie) noexcept { refused_ = cookie; }
    void announce_progress() noexcept { rail_events_->on_rail_progress(); }

    std::unique_ptr<ExportedKey> export_key(Region& region, MemoryRange memory, Access access) override;
    std::unique_ptr<RemoteKey> import_key(const PackedKey& packed, std::size_t size) override;
    Posted post(const RailRequest& request, Cookie cookie) override;
    [[gnu::nonnull]] Posted post_copy(const RailCopy& copy, Cookie cookie) noexcept override;
    bool quiesce() noexcept override;

private:
    [[gnu::noinline, gnu::nonnull]] Posted post_registered(const RailCopy& copy, Cookie cookie) noexcept;
    [[gnu::noinline]] Posted submit() noexcept;
    bool has_room() const noexcept;
    bool goes_inline(Verb verb, std::size_t size) const noexcept;
    void add_atomic(const RailRequest& request, Cookie cookie) noexcept;
    void add_copies(const RailRequest& request, const ibv_mr* memory, Cookie cookie) noexcept;
    ibv_send_wr& add_copy(const RailCopy& copy, const ibv_mr* memory, Cookie cookie,
                          unsigned flags = 0) noexcept;
    std::size_t gather(const RailRequest& request, std::size_t first) const noexcept;

    VerbsLink& link_;
    KeyRing keys_;
    std::size_t room_for_request_;
    std::size_t atomics_pending_ = 0;
    Cookie refused_ = nullptr;
    bool has_atomics_ = false;
};

}  // namespace belay::detail::verbs
