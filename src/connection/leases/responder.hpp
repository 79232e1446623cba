#pragma once

#include "base/queue.hpp"
#include "connection/leases/lender.hpp"
#include "connection/scatter.hpp"
#include "connection/staging/download.hpp"
#include "connection/wire.hpp"

#include <variant>

namespace belay::detail {

/// The owner's half of the checked path: it validates the peer's requests, and answers them in order.
class Responder : Immovable {
public:
    Responder(Context& context, Lender& lender) : context_(context), lender_(lender) {}

    Placement on_write(ConstBytes head, std::size_t payload_size);
    /// Returns false once the lease of the arriving write has ended. `probe` also looks for a file that has
    /// shrunk.
    bool may_place(bool probe) noexcept {
        return write_lease_ && write_lease_->usable() &&
               (!probe || write_lease_->backs(write_cursor_, SIZE_MAX));
    }
    void on_write_placed();

    void on_read(ConstBytes head);
    void on_atomic(const wire::Atomic& request);
    void on_open(const wire::Open& request) { enqueue(request); }
    void on_request_region(const wire::RequestRegion& request) { enqueue(request); }
    void on_hand_back(wire::LeaseId id);
    /// An immediate has room only for a notification's value, so a frame names the lease beforehand.
    void on_notify_target(wire::LeaseId id) noexcept { notify_target_ = id; }
    void on_immediate(std::uint32_t value) { lender_.notify(notify_target_, value); }

    /// Sends one frame of the oldest answer, if it can.
    bool step();
    bool idle() const noexcept { return answers_.empty() && !last_download_; }
    void clear() noexcept;

private:
    struct Read {
        Ref<OwnedLease> lease;
        RecycledVector<Range> ranges;
        Scatter cursor;
        std::unique_ptr<Download> download{};
    };
    /// The reply to a write, which waits until the GPU has made the copies before it.
    struct Staged {
        Stager::Ticket ticket;
        wire::Reply reply;
        Ref<OwnedLease> lease;  ///< It is set if the write fails with that lease's copies.
    };
    /// A region that has been allocated for the peer.
    struct Allocated {
        Ref<OwnedLease> lease;
    };
    enum class Sent { nothing, part, all };
    // Grants are made only as they are sent: that orders them with recalls, and bounds what waits here.
    using Answer = std::variant<wire::Reply, Read, Staged, wire::Open, wire::RequestRegion, Allocated>;

    void enqueue(Answer&& answer);

    Sent send(const wire::Reply& reply);
    Sent send(const Error& error, std::uint64_t value = 0);
    Sent send(Read& read);
    Sent send_staged(Read& read);
    Sent send(const Staged& write);
    Sent send(const wire::Open& request);
    Sent send(wire::RequestRegion request);
    Sent send(const Allocated& region);
    Sent grant(OwnedLease& lease);

    Context& context_;
    Lender& lender_;
    Queue<Answer> answers_;
    std::unique_ptr<Download> last_download_;  // Dropping it now would make the link copy its last payload.
    wire::LeaseId notify_target_ = 0;

    wire::Write write_;
    Ref<OwnedLease> write_lease_;
    RecycledVector<Range> write_ranges_;
    std::size_t write_size_ = 0;
    Scatter write_cursor_;
};

}  // namespace belay::detail
