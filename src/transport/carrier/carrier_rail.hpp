#pragma once

#include "transport/carrier/carrier.hpp"

namespace belay::detail {

/// One-sided requests over a Carrier. The fence for a peer that does not answer a recall is to end the link,
/// which closes the windows, and the endpoint too where that alone stops a transfer that has begun.
class CarrierRail final : public Rail {
public:
    /// `wake` has the carrier polled. `before_fence` stops its link, given the address of the key to fence.
    CarrierRail(Carrier& carrier, std::function<void()> wake,
                std::function<void(std::uint64_t)> before_fence);

    void on_request_done(std::size_t index) noexcept;
    /// The peer closed its endpoint to fence the key with this address.
    void on_fenced_by_peer(std::uint64_t address) noexcept { fenced_by_peer_ = address; }
    /// Makes posts wait for the connection's end, because the carrier has failed.
    void stop() noexcept { stopped_ = true; }
    /// Tells the RailSet of completed requests, or to retry. Returns whether any had completed.
    bool announce_progress() noexcept;

    /// Whether announce_progress() has something to do. No descriptor tells of that.
    bool needs_polling() const noexcept { return completed_ || stuck_; }
    bool has_keys() const noexcept { return !keys_.empty(); }

    std::unique_ptr<ExportedKey> export_key(Region& region, MemoryRange memory, Access access) override;
    std::unique_ptr<RemoteKey> import_key(const PackedKey& packed, std::size_t size) override;
    Posted post(const RailRequest& request, Cookie cookie) override;
    bool quiesce() noexcept override;

private:
    class Key;
    struct Pending {
        Cookie cookie = nullptr;
        std::uint64_t key_address = 0;
    };

    Carrier& carrier_;
    std::function<void()> wake_;
    std::function<void(std::uint64_t)> before_fence_;
    List<Key> keys_;
    // The RailSet retires requests in order, so the indices come free in turn.
    std::array<Pending, Staging::max_requests> pending_{};
    std::size_t next_index_ = 0;
    std::optional<std::uint64_t> fenced_by_peer_;
    bool completed_ = false;
    bool stuck_ = false;
    bool stopped_ = false;
    bool closed_ = false;
};

}  // namespace belay::detail
