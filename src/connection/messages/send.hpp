#pragma once

#include <belay/message.hpp>

#include "connection/credit.hpp"
#include "connection/work.hpp"
#include "memory/claim.hpp"

namespace belay::detail {

class Lender;
class OwnedLease;
class Send;
class StagedMessage;

struct SendLane {
    SendWindow window;
    WorkQueue<Send> parked{};
    // Reading a head just after storing its small fields would stall the processor.
    wire::WholeMessage head{.lane = window.lane()};
};

inline void count_sent(Counters& counters, std::size_t size) noexcept {
    ++counters.messages_sent;
    counters.bytes_sent += size;
}

/// A message that could not go at once, and the ways in which it can go later.
class Send : public Work, Runnable {
public:
    /// If the library made the buffers as a copy, `bytes_copied` counts them for as long as they are held.
    Send(Context& context, OperationState& operation, std::span<Buffer> gather, std::size_t size, Tag tag,
         SendLane& lane, std::size_t* bytes_copied);

    /// Whether the kernels that fill it are over.
    bool produced() const noexcept;
    bool borrowed() const noexcept;

    /// Returns false if it has to wait for the GPU.
    bool send_frame();
    /// Returns false if the message has to go in frames.
    bool try_land();

    /// Returns null unless the message is in one Buffer of host memory.
    const Buffer* whole() const noexcept {
        return parts_.size() == 1 && !staged_ ? &parts_.front().buffer() : nullptr;
    }
    /// It has to be whole().
    GatheredFrame as_frame() const { return {bytes_of(head_), {host_bytes(*whole()).data(), size}}; }

    /// Returns false if the message has to be copied. If not, the lease's fence ends the work.
    bool try_lend(Lender& lender);
    /// It turns false if the peer declines the lease.
    bool is_lent() noexcept;
    bool try_grant();

    bool interrupt(const Error& error) noexcept override;
    bool moves_data() const noexcept override { return true; }
    std::size_t bytes_held() const noexcept override { return cancelled() || detached() ? size : 0; }

    SendLane& lane;
    std::size_t size;
    std::size_t unsent;

protected:
    ~Send();

private:
    BELAY_RARE void stage();
    ConstBytes next_head() noexcept;
    bool send_staged_frame();
    void run() override;
    void abandon() noexcept override;
    void let_go() noexcept override;

    Ref<OwnedLease> lease_;
    Claim only_part_;
    RecycledVector<Claim> several_parts_;
    std::span<Claim> parts_;  // It is one of those two.
    std::span<Claim>::iterator part_;
    std::size_t offset_ = 0;
    std::unique_ptr<StagedMessage> staged_;  // It is null for host memory.
    wire::Message head_;
    bool head_sent_ = false;
    std::size_t* bytes_copied_;
};

static_assert(sizeof(wire::Message) <= max_gathered_head_size);

using SendOperation = WorkOperation<void, Send>;

}  // namespace belay::detail
