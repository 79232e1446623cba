#pragma once

#include "base/queue.hpp"
#include "connection/credit.hpp"
#include "connection/transfer.hpp"

namespace belay::detail {

/// The one-sided operations that this end of a connection has begun. They are sent in order, which keeps
/// abandoned ones from landing on later ones; a notification that lacks credit steps aside.
class Transfers : Pinned {
public:
    Transfers(Session& session, std::size_t credit);

    Operation<void> copy(Verb verb, Buffer&& local, const RemoteRegion& remote,
                         std::span<const Segment> segments, std::optional<std::uint32_t> notification);
    Operation<std::uint64_t> atomic(Verb verb, const RemoteRegion& word, std::uint64_t operand,
                                    std::uint64_t desired);

    /// Sends one piece, and one notification, if it can.
    bool step();
    bool idle() const noexcept { return queue_.empty() && notifications_.empty(); }
    void on_native_done(std::uint64_t previous);
    bool any_with_device() const noexcept { return !posted_.empty(); }

    void drop_pointless_notifications();
    /// The peer has no room for the notifications that are still waiting.
    void fail_waiting(const Error& error) noexcept;
    /// Nothing more can be sent: those that a device still has fail as it finishes with them.
    void halt_all(const Error& error);
    /// The link has stopped. `error`, unless null, belongs to the oldest request that the device had.
    void on_link_stopped(const Error* error) noexcept;

    std::size_t bytes_copied() const noexcept { return bytes_copied_; }

    SendWindow notification_window;

private:
    friend class OneSided;
    friend class Transfer;

    template <class T>
    Operation<T> submit(const TransferPlan& plan, Buffer* local, std::size_t remote_size);
    std::optional<Error> check(const TransferPlan& plan, const Buffer* local, std::size_t remote_size) const;
    template <class T>
    Operation<T> post_at_once(const TransferPlan& plan, Buffer* local);
    template <class T>
    [[gnu::noinline]] Operation<T> enqueue(TransferPlan plan, Buffer* local);
    bool step_notification();

    // For the operations.
    void on_posted(OneSided& operation) { posted_.push_back(&operation); }
    void on_copied(std::size_t size) noexcept;
    void aim_immediates_at(wire::LeaseId lease);
    bool take_notification_credit() noexcept;
    void queue_notification(Transfer& transfer) noexcept { notifications_.push_back(transfer); }
    void count(Verb verb, std::size_t size) noexcept;
    int checked_writes_ = 0;
    int deferred_notifications_ = 0;

    Session& session_;
    Lane<Transfer> queue_;
    Lane<Transfer> notifications_;
    Queue<OneSided*> posted_;  // one entry for each pending request
    std::optional<wire::LeaseId> immediate_target_;
    std::size_t bytes_copied_ = 0;
};

}  // namespace belay::detail
