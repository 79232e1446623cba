#pragma once

#include "connection/borrowing.hpp"
#include "connection/credit.hpp"
#include "connection/inbox.hpp"
#include "connection/lender.hpp"
#include "connection/requester.hpp"

namespace belay::detail {

/// The leases that a connection holds from its peer: getting them, and giving them back.
class Borrower : Pinned {
public:
    explicit Borrower(Session& session);

    Operation<RemoteRegion> open(const Token& token);
    Operation<RemoteRegion> request(std::size_t size, LeaseOptions options);
    Operation<void> hand_back(Borrowing& region);

    void on_pages(ConstBytes head);
    void on_offer(const wire::Grant& grant);
    void on_recall(wire::LeaseId id) noexcept;
    /// One of the region's transfers is over.
    void on_transfer_over(Borrowing& region) noexcept;
    void forget(const Borrowing& region) noexcept { regions_.erase(region.id()); }

    /// Sends one request, if it can.
    bool step();
    bool idle() const noexcept { return errands_.empty(); }
    /// Nothing more will arrive.
    void finish(const Error& error) noexcept;

    ReceiveWindow offer_window;
    Inbox<RemoteRegion> offers;

private:
    class Errand;
    class Open;
    class OpenOperation;
    class Allocation;
    class HandBack;

    Ref<Borrowing> admit(const wire::Grant& grant);
    void accept(Borrowing& region, const wire::Grant& grant);

    Session& session_;
    ByLease<Borrowing*> regions_;
    Lane<Errand> errands_;

    // The pages of the next grant.
    PageTable pages_;
    std::size_t page_cost_ = 0;
    bool pages_dropped_ = false;
};

}  // namespace belay::detail
