#pragma once

#include "connection/credit.hpp"
#include "connection/inbox.hpp"
#include "connection/leases/lease_index.hpp"
#include "connection/leases/remote_lease.hpp"
#include "connection/reply_queue.hpp"
#include "connection/work.hpp"

namespace belay::detail {

/// The leases that a connection holds from its peer: getting them, and giving them back.
class Borrower : Immovable {
public:
    Borrower(Context& context, Rail* rail);

    Operation<RemoteRegion> open(const Token& token);
    Operation<RemoteRegion> request(std::size_t size, LeaseOptions options);
    Operation<void> hand_back(RemoteLease& region);

    void on_pages(ConstBytes head);
    void on_offer(const wire::Grant& grant);
    /// Takes a lease that was not opened by its token.
    Ref<RemoteLease> admit(const wire::Grant& grant);
    /// Returns whether the lease has transfers, which the recall may have made pointless.
    bool on_recall(const wire::AboutLease& recall) noexcept;
    void queue_hand_back(Work& hand_back) noexcept;
    void forget(const RemoteLease& region) noexcept { regions_.remove(region.id()); }

    /// Sends one request, if it can.
    bool step();
    bool idle() const noexcept { return requests_.empty(); }
    /// Call it once nothing more will arrive.
    void finish(const Error& error) noexcept;

    ReceiveWindow offer_window;
    Inbox<RemoteRegion> offers;
    ReadAhead<sizeof(RemoteLease)> dropping;

private:
    class LeaseRequest;
    class Open;
    class OpenOperation;
    class RegionRequest;
    class HandBack;

    Ref<RemoteLease> add(wire::LeaseId id);
    void accept(RemoteLease& region, const wire::Grant& grant);

    Context& context_;
    Rail* rail_;
    LeaseIndex<RemoteLease> regions_;
    ReadAhead<sizeof(RemoteLease)> making_;
    WorkQueue<LeaseRequest> requests_;

    // The pages of the next grant.
    PageTable pages_;
    std::size_t page_cost_ = 0;
    bool pages_dropped_ = false;
};

}  // namespace belay::detail
