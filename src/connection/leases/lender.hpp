#pragma once

#include "connection/credit.hpp"
#include "connection/leases/lease_index.hpp"
#include "connection/leases/owned_lease.hpp"
#include "connection/work.hpp"

namespace belay::detail {

/// The leases that a connection has given its peer.
class Lender : Immovable {
public:
    Lender(Context& context, Rail* rail, std::size_t credit);

    Context& context() const noexcept { return context_; }
    /// Must not be called after the connection has ended.
    Rail* rail() const noexcept { return rail_; }

    // These throw if the memory cannot be lent in that way.
    Ref<OwnedLease> lend(Buffer memory, std::span<const Range> pages, LeaseOptions options,
                         OwnedLease::Keeper keeper);
    Ref<OwnedLease> lend(std::span<const Buffer> buffers, LeaseOptions options);
    Ref<OwnedLease> allocate(std::size_t size, LeaseOptions options);
    Operation<void> offer(Buffer memory, LeaseOptions options);
    /// Returns null if the message had better be copied.
    Ref<OwnedLease> lend_message(const Buffer& message);
    /// Gives the user a lease, once it is prepared.
    Operation<Lease> hand_out(Ref<OwnedLease> lease);

    /// Returns null if the lease is fenced, or never existed.
    Ref<OwnedLease> find(wire::LeaseId id) const noexcept;
    /// Returns null unless the peer holds the lease and may use it.
    Ref<OwnedLease> find_usable(wire::LeaseId id) const noexcept;
    /// Starts to fetch the memory at `offset` in a lease, if there is any.
    void prefetch(wire::LeaseId id, std::size_t offset) const noexcept;
    /// The notification of a `staged` write waits for the GPU, as does its reply.
    void notify(wire::LeaseId id, std::uint32_t value, bool staged = false);
    /// Makes room for a notification that waits, if the oldest unread ones are of calls that are over.
    void drop_stale_notifications() noexcept;
    void on_release(const wire::AboutLease& frame) noexcept;
    void on_ended(OwnedLease& lease) noexcept;
    void on_fenced(OwnedLease& lease) noexcept;
    // Memory that was handed back counts as having arrived, although its fence may take a moment.
    void on_returning() noexcept { ++returning_; }
    void on_returned() noexcept;
    void finish_returns(const Error& error) noexcept;
    std::size_t count() const noexcept { return leases_.size(); }
    std::size_t bytes_held() const noexcept;

    /// Sends one offer, if it can.
    bool step();
    bool idle() const noexcept { return offers_.empty(); }
    void fail_waiting(const Error& error) noexcept;

    /// Ends every lease, because the connection is no longer open.
    void end_all() noexcept;

    SendWindow offer_window;
    ReceiveWindow notification_window;
    Inbox<std::uint32_t> notifications;
    Inbox<Buffer> returned;
    ReadAhead<sizeof(OwnedLease)> dropping;
    ReadAhead<usual_key_size> making_keys;

private:
    class Offer;
    class Lending;

    Ref<OwnedLease> add(Ref<OwnedLease> lease);
    Token new_token();

    Context& context_;
    Rail* rail_;
    LeaseIndex<OwnedLease> leases_;  // Each is retained.
    ReadAhead<sizeof(OwnedLease)> making_;
    WorkQueue<Offer> offers_;
    std::size_t notifications_staged_ = 0;  // Later ones for the connection wait behind these.
    std::size_t returning_ = 0;
    std::optional<Error> end_of_returns_;
    std::array<Token, 16> spare_tokens_{};  // One system call makes them all.
    std::size_t spare_count_ = 0;
};

}  // namespace belay::detail
