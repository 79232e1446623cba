#pragma once

#include "drivers/verbs/completion_queue.hpp"
#include "drivers/verbs/queue_pair.hpp"

#include <array>
#include <bit>
#include <vector>

namespace belay::detail::verbs {

/// Work requests on their way to the device. They are posted in chains, with one doorbell and at most one
/// completion for each chain. That completion stands for all the work requests before it.
class SendQueue : Immovable {
public:
    /// What the poster wants to know when a work request is over.
    struct Receipt {
        void* context = nullptr;  ///< If it is set, the chain asks for a completion.
        bool frees_slot = false;
        bool is_atomic = false;
        bool changes_window = false;
    };

    /// At most `most_unsignalled` work requests go by without a completion being asked for.
    SendQueue(const QueuePair& queue_pair, std::uint32_t id, std::size_t most_unsignalled)
        : queue_pair_(queue_pair),
          id_(id),
          most_unsignalled_(static_cast<std::uint32_t>(most_unsignalled)),
          room_(static_cast<std::uint32_t>(queue_pair.settings().sends)),
          mask_(std::bit_ceil(room_) - 1),
          receipts_(mask_ + 1),
          parts_(longest_chain * queue_pair.settings().scatter_entries) {
        for (std::size_t index = 0; index < longest_chain; ++index) {
            chain_[index].sg_list = &parts_[index * queue_pair.settings().scatter_entries];
            chain_[index].next = &chain_[index] + 1;
        }
        lone_send_.sg_list = &lone_part_;
        lone_send_.num_sge = 1;
        lone_send_.opcode = IBV_WR_SEND_WITH_IMM;
    }

    std::uint32_t id() const noexcept { return id_; }
    std::size_t room() const noexcept { return room_; }
    /// Whether every work request is known to be over.
    bool idle() const noexcept { return retired_ == added_; }
    /// Has the next post() ask for a completion. Call it after add().
    void signal_next() noexcept { signal_after_ = added_ - 1; }
    bool has_unposted() const noexcept { return next_ != chain_.begin(); }
    bool chain_is_full() const noexcept { return next_ == chain_.end(); }
    /// Each unfinished work request has an index of its own, below index_count().
    std::size_t next_index() const noexcept { return added_ & mask_; }
    static std::size_t index_count(const Settings& settings) noexcept {
        return std::bit_ceil(settings.sends);
    }

    /// Call it only while there is room(). The caller fills in the rest. `part` may be empty.
    ibv_send_wr& add(ibv_wr_opcode opcode, ibv_sge part, Receipt receipt, unsigned flags = 0) noexcept {
        if (chain_is_full()) [[unlikely]]
            post_full_chain();
        ibv_send_wr& request = *next_++;
        const std::uint32_t sequence = added_++;
        --room_;
        if (receipt.context != nullptr) signal_after_ = sequence;
        if (receipt.context != nullptr || receipt.frees_slot || receipt.is_atomic || receipt.changes_window)
            receipts_[receipts_added_++ & mask_] = {receipt, sequence};
        request.wr_id = CompletionQueue::work_request_id(id_, sequence);
        *request.sg_list = part;
        request.num_sge = part.length > 0 ? 1 : 0;
        request.opcode = opcode;
        request.send_flags = flags;
        request.imm_data = 0;  // Soft-RoCE refuses a bind that has an immediate.
        return request;
    }

    /// Gives the work request that was just added one more part. It may have Settings::scatter_entries.
    void extend(ibv_sge part) noexcept {
        ibv_send_wr& request = next_[-1];
        if (part.length > 0) request.sg_list[request.num_sge++] = part;
    }

    /// Adds up to `most` writes or reads, until `next(part, remote_address)` returns false.
    /// They have no receipts, so add() another after them. Call it only while there is room() for them all.
    template <class Next>
    void add_copies(ibv_wr_opcode opcode, std::uint32_t rkey, unsigned flags, std::size_t most,
                    Next next) noexcept {
        // The neighbouring fields num_sge, opcode, send_flags and imm_data take one store.
        using Words [[gnu::vector_size(16)]] = std::uint32_t;
        static_assert(offsetof(ibv_send_wr, imm_data) - offsetof(ibv_send_wr, num_sge) ==
                      3 * sizeof(std::uint32_t));
        const Words alike{1, opcode, flags, 0};
        for (bool more = true; more && most > 0;) {
            if (chain_is_full()) post_full_chain();
            ibv_send_wr* const first = next_;
            ibv_send_wr* const end = first + std::min(most, static_cast<std::size_t>(chain_.end() - first));
            // They share the first one's id. A completion then shows fewer to be over, but the next add()
            // makes up.
            const std::uint64_t id = CompletionQueue::work_request_id(id_, added_);
            ibv_send_wr* request = first;
#pragma GCC unroll 4
            for (; request != end; ++request) {
                if (!next(*request->sg_list, request->wr.rdma.remote_addr)) break;
                request->wr_id = id;
                std::memcpy(reinterpret_cast<std::byte*>(request) + offsetof(ibv_send_wr, num_sge), &alike,
                            sizeof alike);
                request->wr.rdma.rkey = rkey;
            }
            const auto count = static_cast<std::uint32_t>(request - first);
            next_ = request;
            added_ += count;
            room_ -= count;
            most -= count;
            more = request == end;
        }
    }

    /// A shorter way to add and post a send of inline bytes. Call it only while there is room(), and not
    /// has_unposted().
    void post_inline(ConstBytes contents, std::uint32_t immediate) noexcept {
        const std::uint32_t sequence = added_++;
        --room_;
        lone_part_.addr = reinterpret_cast<std::uintptr_t>(contents.data());
        lone_part_.length = static_cast<std::uint32_t>(contents.size());
        lone_send_.wr_id = CompletionQueue::work_request_id(id_, sequence);
        lone_send_.imm_data = immediate;
        lone_send_.send_flags = take_signal() ? IBV_SEND_INLINE | IBV_SEND_SIGNALED : IBV_SEND_INLINE;
        if (failure_ == 0) failure_ = ibv_post_send(queue_pair_.get(), &lone_send_, &refused_);
    }

    /// Rings the doorbell. Call it only while has_unposted().
    void post() noexcept {
        ibv_send_wr& last = std::exchange(next_, chain_.begin())[-1];
        if (take_signal()) last.send_flags |= IBV_SEND_SIGNALED;
        last.next = nullptr;
        if (failure_ == 0) failure_ = ibv_post_send(queue_pair_.get(), chain_.data(), &refused_);
        last.next = &last + 1;
    }
    /// Adds a write of no bytes, which needs neither a key nor a receive, and which the peer's worker never
    /// sees.
    void add_nudge() noexcept {
        add(IBV_WR_RDMA_WRITE, {}, {}).wr.rdma = {};
        signal_next();
    }
    void note_progress() noexcept {
        if (std::exchange(retired_when_noted_, retired_) != retired_) nudges_ = 0;
    }
    /// Adds a nudge if nothing has been retired since note_progress(), a few times at most.
    void nudge_if_stuck() noexcept {
        if (idle() || retired_ != retired_when_noted_ || nudges_ == most_nudges || room_ == 0) return;
        ++nudges_;
        add_nudge();
    }

    /// The errno of a post that the device refused, after which no other is tried.
    int failure() const noexcept { return failure_; }

    /// How many of the oldest work requests `completion` shows to have succeeded. Those before a failed one
    /// have, unless that one was merely flushed.
    std::uint32_t succeeded_by(const ibv_wc& completion) const noexcept {
        const std::uint32_t before = CompletionQueue::sequence_of(completion) - retired_;
        if (completion.status == IBV_WC_SUCCESS) return before + 1;
        return completion.status == IBV_WC_WR_FLUSH_ERR ? 0 : before;
    }
    /// Retires the oldest work requests. For each whose receipt is not blank it calls `visit(receipt,
    /// index)`, which must not add any.
    template <class Visit>
    void retire(std::uint32_t count, Visit visit) noexcept {
        room_ += count;
        const std::uint32_t first = std::exchange(retired_, retired_ + count);
        while (receipts_retired_ != receipts_added_) {
            const auto& [receipt, sequence] = receipts_[receipts_retired_ & mask_];
            if (sequence - first >= count) break;
            ++receipts_retired_;
            visit(receipt, sequence & mask_);
        }
    }
    /// Returns the first context among the unfinished work requests, or null if none has one.
    void* oldest_context() const noexcept {
        for (std::uint32_t next = receipts_retired_; next != receipts_added_; ++next) {
            if (void* context = receipts_[next & mask_].first.context) return context;
        }
        return nullptr;
    }

private:
    static constexpr std::size_t longest_chain = 32;
    static constexpr unsigned most_nudges = 8;

    bool take_signal() noexcept {
        if (static_cast<std::int32_t>(added_ - signal_after_) <= 0) return false;
        signal_after_ = added_ + most_unsignalled_;
        return true;
    }
    [[gnu::noinline]] void post_full_chain() noexcept { post(); }

    const QueuePair& queue_pair_;
    std::uint32_t id_;
    std::uint32_t most_unsignalled_;
    std::uint32_t room_;
    std::uint32_t mask_;
    // These sequence numbers wrap around.
    std::uint32_t added_ = 0;
    std::uint32_t retired_ = 0;
    std::uint32_t signal_after_ = most_unsignalled_;  // A chain that goes beyond it asks for a completion.
    std::uint32_t receipts_added_ = 0, receipts_retired_ = 0;
    std::uint32_t retired_when_noted_ = 0;
    unsigned nudges_ = 0;
    std::vector<std::pair<Receipt, std::uint32_t>> receipts_;  // Each has its work request's sequence number.

    using Chain = std::array<ibv_send_wr, longest_chain>;
    Chain chain_{};
    Chain::iterator next_ = chain_.begin();
    std::vector<ibv_sge> parts_;
    ibv_send_wr lone_send_{};
    ibv_sge lone_part_{};
    ibv_send_wr* refused_ = nullptr;
    int failure_ = 0;
};

}  // namespace belay::detail::verbs
