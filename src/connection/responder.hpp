#pragma once

#include "base/queue.hpp"
#include "connection/loan.hpp"
#include "connection/scatter.hpp"
#include "connection/wire.hpp"

#include <variant>

namespace belay::detail {

/// The owner's half of the checked path: it validates the peer's requests, and answers them in order.
class Responder : Pinned {
public:
    explicit Responder(Session& session) : session_(session) {}

    Placement on_write(ConstBytes head, std::size_t payload_size);
    /// False once the lease of the write that is arriving has ended.
    bool may_place() noexcept { return write_loan_ && write_loan_->usable(); }
    void on_write_placed();

    void on_read(ConstBytes head);
    void on_atomic(const wire::Atomic& request);
    void on_open(const wire::Open& request) { enqueue(request); }
    void on_request_region(const wire::RequestRegion& request) { enqueue(request); }
    void on_hand_back(wire::LeaseId id);

    /// Sends one frame of the oldest answer, if it can.
    bool step();
    bool idle() const noexcept { return answers_.empty(); }
    void clear() noexcept;

private:
    struct Read {
        Ref<Loan> loan;
        RecycledVector<Range> ranges;
        Scatter cursor;
    };
    // Grants are made only as they are sent: that orders them with recalls, and bounds what waits here.
    using Answer = std::variant<wire::Reply, Read, wire::Open, wire::RequestRegion>;

    void enqueue(Answer&& answer);

    // Each returns whether the answer is complete.
    bool send(const wire::Reply& reply);
    bool send(Read& read);
    bool send(const wire::Open& request);
    bool send(const wire::RequestRegion& request);

    Session& session_;
    Queue<Answer> answers_;

    wire::Write write_;
    Ref<Loan> write_loan_;
    RecycledVector<Range> write_ranges_;
    Scatter write_cursor_;
};

}  // namespace belay::detail
