#pragma once

#include "connection/credit.hpp"
#include "connection/loan.hpp"
#include "connection/work.hpp"

#include <unordered_map>

namespace belay::detail {

template <class Value>
using ByLease = std::unordered_map<wire::LeaseId, Value, std::hash<wire::LeaseId>, std::equal_to<>,
                                   RecyclingAllocator<std::pair<const wire::LeaseId, Value>>>;

/// The leases that a connection has given its peer.
class Lender : Pinned {
public:
    Lender(Session& session, std::size_t credit);

    // These throw if the memory cannot be lent so.
    Ref<Loan> lend(Buffer memory, std::span<const Range> pages, LeaseOptions options, Loan::Keeper keeper);
    Ref<Loan> allocate(std::size_t size, LeaseOptions options);
    Operation<void> offer(Buffer memory, LeaseOptions options);

    /// Null once it is fenced, or if it never existed.
    Ref<Loan> find(wire::LeaseId id) const noexcept;
    /// Null unless the peer holds it and may use it.
    Ref<Loan> find_usable(wire::LeaseId id) const noexcept;
    void notify(wire::LeaseId id, std::uint32_t value);
    void on_ended(Loan& loan) noexcept;
    void on_fenced(Loan& loan) noexcept;
    std::size_t count() const noexcept { return loans_.size(); }
    std::size_t bytes_held() const noexcept;

    /// Sends one offer, if it can.
    bool step();
    bool idle() const noexcept { return offers_.empty(); }
    void fail_waiting(const Error& error) noexcept;

    /// Ends every lease. If the link has stopped, their fences need not spare it.
    void end_all(bool link_stopped) noexcept;

    SendWindow offer_window;
    ReceiveWindow notification_window;
    Inbox<std::uint32_t> notifications;
    Inbox<Buffer> returned;

private:
    class Offer;

    Token new_token();

    Session& session_;
    ByLease<Ref<Loan>> loans_;
    Lane<Offer> offers_;
    std::array<Token, 16> spare_tokens_{};  // to share the system call that makes them
    std::size_t spare_count_ = 0;
};

}  // namespace belay::detail
