#pragma once

#include "transport/verbs/queue_pair.hpp"

#include <array>
#include <vector>

namespace belay::detail::verbs {

/// Work requests on their way to the device. They are posted in chains, with one doorbell and at most one
/// completion for each chain, which stands for all that came before it.
class SendQueue : Pinned {
public:
    /// What to do when a work request is over.
    struct Receipt {
        bool frees_slot = false;
        bool ends_request = false;
        bool is_atomic = false;
        std::size_t request_bytes = 0;
    };

    /// At most `most_unsignalled` work requests go by without a completion being asked for.
    SendQueue(const QueuePair& queue_pair, std::uint64_t id, std::size_t most_unsignalled)
        : queue_pair_(queue_pair),
          id_(id),
          most_unsignalled_(most_unsignalled),
          receipts_(queue_pair.settings().sends),
          parts_(longest_chain * queue_pair.settings().scatter_entries) {}

    std::uint64_t id() const noexcept { return id_; }
    std::size_t room() const noexcept { return receipts_.size() - (added_ - retired_); }
    bool has_unposted() const noexcept { return chained_ > 0; }
    /// A number below the depth that no other unfinished work request has: the next one's, and the oldest's.
    std::size_t next_index() const noexcept { return added_ % receipts_.size(); }
    std::size_t oldest_index() const noexcept { return retired_ % receipts_.size(); }

    /// Needs room(). The caller fills in the rest; `part` may be empty.
    ibv_send_wr& add(ibv_wr_opcode opcode, ibv_sge part, Receipt receipt) noexcept {
        if (chained_ == chain_.size()) post();
        wants_completion_ = wants_completion_ || receipt.ends_request;
        receipts_[next_index()] = receipt;
        ibv_send_wr& request = chain_[chained_++];
        request.wr_id = id_ | (added_++ & sequence_mask);
        request.sg_list = &parts_[parts_used_];
        request.num_sge = 0;
        extend(part);
        request.next = &request + 1;
        request.opcode = opcode;
        request.send_flags = 0;
        request.imm_data = 0;  // Soft-RoCE refuses a bind that has one
        return request;
    }

    /// Gives the work request that was just added one more part. It may have Settings::scatter_entries.
    void extend(ibv_sge part) noexcept {
        if (part.length == 0) return;
        parts_[parts_used_++] = part;
        ++chain_[chained_ - 1].num_sge;
    }

    void post() noexcept {
        if (chained_ == 0) return;
        ibv_send_wr& last = chain_[chained_ - 1];
        last.next = nullptr;
        parts_used_ = 0;
        unsignalled_ += std::exchange(chained_, 0);
        if (std::exchange(wants_completion_, false) || unsignalled_ > most_unsignalled_) {
            last.send_flags |= IBV_SEND_SIGNALED;
            unsignalled_ = 0;
        }
        ibv_send_wr* refused = nullptr;
        if (failure_ == 0) failure_ = ibv_post_send(queue_pair_.get(), chain_.data(), &refused);
    }
    /// The errno of a post that the device refused, after which none is tried.
    int failure() const noexcept { return failure_; }

    /// How many of the oldest work requests `completion` shows to have succeeded. What came before one that
    /// failed has, unless that one was merely flushed.
    std::size_t succeeded_by(const ibv_wc& completion) const noexcept {
        if (completion.status == IBV_WC_WR_FLUSH_ERR) return 0;
        return ((completion.wr_id - retired_) & sequence_mask) +
               (completion.status == IBV_WC_SUCCESS ? 1 : 0);
    }
    Receipt retire_oldest() noexcept { return receipts_[retired_++ % receipts_.size()]; }

    /// The ids of receives have this bit, and those of sends do not.
    static constexpr std::uint64_t receive_bit = std::uint64_t{1} << 31;

private:
    static constexpr std::uint64_t sequence_mask = receive_bit - 1;
    static constexpr std::size_t longest_chain = 32;

    const QueuePair& queue_pair_;
    std::uint64_t id_;
    std::size_t most_unsignalled_;
    std::vector<Receipt> receipts_;
    std::uint64_t added_ = 0;
    std::uint64_t retired_ = 0;

    std::array<ibv_send_wr, longest_chain> chain_{};
    std::vector<ibv_sge> parts_;
    std::size_t parts_used_ = 0;
    std::size_t chained_ = 0;
    std::size_t unsignalled_ = 0;
    bool wants_completion_ = false;
    int failure_ = 0;
};

}  // namespace belay::detail::verbs
