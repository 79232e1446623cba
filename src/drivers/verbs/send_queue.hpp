#pragma once

#include "drivers/verbs/queue_pair.hpp"

#include <array>
#include <bit>
#include <vector>

namespace belay::detail::verbs {

/// Work requests on their way to the device. They are posted in chains, with one doorbell and at most one
/// completion for each chain, which stands for all that came before it.
class SendQueue : Pinned {
public:
    /// What the poster wants to know when a work request is over.
    struct Receipt {
        void* context = nullptr;  ///< If it is set, the chain asks for a completion.
        bool frees_slot = false;
        bool is_atomic = false;
    };

    /// At most `most_unsignalled` work requests go by without a completion being asked for.
    SendQueue(const QueuePair& queue_pair, std::uint64_t id, std::size_t most_unsignalled)
        : queue_pair_(queue_pair),
          id_(id),
          most_unsignalled_(most_unsignalled),
          depth_(queue_pair.settings().sends),
          receipts_(std::bit_ceil(depth_)),
          mask_(receipts_.size() - 1),
          parts_(longest_chain * queue_pair.settings().scatter_entries) {
        for (std::size_t index = 0; index < longest_chain; ++index) {
            chain_[index].sg_list = &parts_[index * queue_pair.settings().scatter_entries];
            chain_[index].next = &chain_[index] + 1;
        }
    }

    std::uint64_t id() const noexcept { return id_; }
    std::size_t room() const noexcept { return depth_ - (added_ - retired_); }
    bool has_unposted() const noexcept { return next_ != chain_.begin(); }
    /// Each unfinished work request has an index of its own, below the depth.
    std::size_t next_index() const noexcept { return added_ % depth_; }
    std::size_t oldest_index() const noexcept { return retired_ % depth_; }

    /// Call it only while there is room(). The caller fills in the rest. `part` may be empty.
    ibv_send_wr& add(ibv_wr_opcode opcode, ibv_sge part, Receipt receipt) noexcept {
        if (next_ == chain_.end()) [[unlikely]]
            post();
        ibv_send_wr& request = *next_++;
        if (receipt.context != nullptr) wants_completion_ = true;
        request.wr_id = id_ | (added_ & sequence_mask);
        receipts_[added_++ & mask_] = receipt;
        *request.sg_list = part;
        request.num_sge = part.length > 0 ? 1 : 0;
        request.opcode = opcode;
        request.send_flags = 0;
        request.imm_data = 0;  // Soft-RoCE refuses a bind that has an immediate.
        return request;
    }

    /// Gives the work request that was just added one more part. It may have Settings::scatter_entries.
    void extend(ibv_sge part) noexcept {
        ibv_send_wr& request = next_[-1];
        if (part.length > 0) request.sg_list[request.num_sge++] = part;
    }

    [[gnu::noinline]] void post() noexcept {
        if (!has_unposted()) return;
        const std::span chain(chain_.begin(), std::exchange(next_, chain_.begin()));
        unsignalled_ += chain.size();
        if (std::exchange(wants_completion_, false) || unsignalled_ > most_unsignalled_) {
            chain.back().send_flags |= IBV_SEND_SIGNALED;
            unsignalled_ = 0;
        }
        ibv_send_wr* const successor = std::exchange(chain.back().next, nullptr);
        ibv_send_wr* refused = nullptr;
        if (failure_ == 0) failure_ = ibv_post_send(queue_pair_.get(), chain.data(), &refused);
        chain.back().next = successor;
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
    const Receipt& oldest() const noexcept { return receipts_[retired_ & mask_]; }
    bool empty() const noexcept { return retired_ == added_; }
    Receipt retire_oldest() noexcept { return receipts_[retired_++ & mask_]; }

    /// The ids of receives have this bit, and those of sends do not.
    static constexpr std::uint64_t receive_bit = std::uint64_t{1} << 31;

private:
    static constexpr std::uint64_t sequence_mask = receive_bit - 1;
    static constexpr std::size_t longest_chain = 32;

    const QueuePair& queue_pair_;
    std::uint64_t id_;
    std::size_t most_unsignalled_;
    std::size_t depth_;
    std::vector<Receipt> receipts_;
    std::size_t mask_;
    std::uint64_t added_ = 0;
    std::uint64_t retired_ = 0;

    using Chain = std::array<ibv_send_wr, longest_chain>;
    Chain chain_{};
    Chain::iterator next_ = chain_.begin();
    std::vector<ibv_sge> parts_;
    std::size_t unsignalled_ = 0;
    bool wants_completion_ = false;
    int failure_ = 0;
};

}  // namespace belay::detail::verbs
