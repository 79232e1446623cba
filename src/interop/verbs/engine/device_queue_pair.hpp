#pragma once

#include "drivers/verbs/device_set.hpp"
#include "drivers/verbs/send_queue.hpp"
#include "drivers/verbs/slots.hpp"
#include "interop/verbs/engine/translation.hpp"
#include "transport/verbs/keys.hpp"

#include <endian.h>

namespace belay::detail::verbs {

/// A raw connection's queue pair, made of the same parts as the transport's.
class DeviceQueuePair final : public RawQueuePair, CompletionSink {
public:
    DeviceQueuePair(Loop& loop, QueuePairResources resources, VerbsOptions options, QueuePairEvents& events)
        : loop_(loop),
          options_(std::move(options)),
          events_(events),
          device_(*resources.route.device),
          completions_(std::move(resources.completions)),
          monitor_(std::move(resources.monitor)),
          atomic_results_(device_, SendQueue::index_count(resources.settings)),
          queue_pair_(std::move(resources.route), completions_->get(), options_, resources.settings),
          send_queue_(queue_pair_, completions_->join(*this, resources.settings.completions()), 0) {
        const Settings& settings = queue_pair_.settings();
        limits = {settings.scatter_entries, queue_pair_.route().port.max_msg_sz, settings.receives,
                  device_.has_atomics()};
        parameters = {queue_pair_.get()->qp_num, settings.outstanding_reads, settings.outstanding_reads,
                      static_cast<std::uint8_t>(options_.retry_count),
                      static_cast<std::uint8_t>(options_.rnr_retry_count)};
        failure_watch_.on_first_packet = [this] { events_.on_first_packet(); };
        monitor_->add(failure_watch_);
    }
    ~DeviceQueuePair() override { static_cast<void>(stop()); }

    bool can_post() const noexcept override { return send_queue_.room() > 0; }
    api::QueuePairState state() const override { return state_of(queue_pair_, completions_->capacity()); }

    api::Endpoint endpoint() const override { return to_public(queue_pair_.endpoint()); }

    void connect(const api::Endpoint& peer) override {
        connect_along(queue_pair_.path_to(from_public(peer, queue_pair_.endpoint())));
    }

    void connect(const CmId& cm_id) override { connect_along(negotiated_path(cm_id, queue_pair_, options_)); }

    bool stop() noexcept override {
        stopped_ = true;
        failure_watch_.unlink();
        flush_job_.unlink();
        failure_job_.unlink();
        static_cast<void>(queue_pair_.halt());
        const bool destroyed = queue_pair_.destroy();
        if (destroyed) keys_.on_queue_pairs_gone();
        // A queue pair that remains can still add completions, so its share of the queue stays reserved.
        completions_->leave(send_queue_.id(), destroyed ? queue_pair_.settings().completions() : 0);
        return destroyed;
    }

    void post(const WorkRequest& request, std::span<const Segment> segments) override {
        if ((request.opcode == Opcode::read || is_atomic(request.opcode)) && parameters.initiator_depth == 0)
            raise(Errc::unsupported, "the peer connected with no responder resources for reads and atomics");
        is_atomic(request.opcode) ? add_atomic(request) : add_copy(request, segments);
        // The first work of a turn goes at once; the rest shares a doorbell at the turn's end.
        if (flush_job_.linked()) return;
        flush();
        loop_.before_sleep(flush_job_);
    }

    void post_receive(Segment segment) override {
        const std::uint32_t key = segment.memory.empty() ? 0 : device_.registration_of(*segment.region)->lkey;
        const std::uint64_t id = send_queue_.id() | CompletionQueue::receive_bit;
        if (const int status = queue_pair_.post_receive(id, scatter_entry(segment.memory, key)))
            device_failure(device_.name(), "post a receive", status).raise();
    }

    Key expose(Segment segment, Access access) override {
        keys_.limit_quarantine(keys_in_quarantine);
        std::unique_ptr<ExportedKey> exposure =
            keys_.export_key(*segment.region, segment.memory, access, limits.has_atomics);
        const auto remote = load_unaligned<WireKey>(exposure->pack()->data());
        return {std::move(exposure), {remote.address, remote.rkey}};
    }

    void drain() override {
        completions_->drain();
        if (failure_) fail();
    }

private:
    void connect_along(const ibv_qp_attr& path) {
        queue_pair_.connect(path);
        parameters.initiator_depth = path.max_rd_atomic;
        parameters.responder_resources = path.max_dest_rd_atomic;
    }

    void add_atomic(const WorkRequest& request) noexcept {
        ibv_send_wr& work = send_queue_.add(
            opcode_of(request), atomic_results_.place(send_queue_.next_index()), {.is_atomic = true});
        work.wr.atomic = {request.remote.address, request.operand, request.desired, request.remote.key};
        ++atomics_pending_;
    }

    void add_copy(const WorkRequest& request, std::span<const Segment> segments) {
        std::size_t size = 0;
        for (const Segment& segment : segments) size += segment.memory.size();
        const bool is_inline = request.opcode != Opcode::read && size <= queue_pair_.inline_size();
        const auto key_of = [&](const Segment& segment) {
            return is_inline ? 0 : device_.registration_of(*segment.region)->lkey;
        };
        // Registering may throw, so it comes before any change.
        for (const Segment& segment : segments) key_of(segment);

        ibv_send_wr& work = send_queue_.add(opcode_of(request), {}, {});
        for (const Segment& segment : segments)
            send_queue_.extend(scatter_entry(segment.memory, key_of(segment)));
        work.wr.rdma = {request.remote.address, request.remote.key};
        work.imm_data = htobe32(request.immediate.value_or(0));
        if (is_inline && size > 0) work.send_flags |= IBV_SEND_INLINE;
        // A write may otherwise pass an earlier atomic, which may have been abandoned.
        if (request.opcode == Opcode::write && atomics_pending_ > 0) work.send_flags |= IBV_SEND_FENCE;
    }

    void flush() noexcept {
        if (send_queue_.has_unposted()) send_queue_.post();
        completions_->wake();
        if (send_queue_.failure() != 0)
            fail_soon(device_failure(device_.name(), "post work", send_queue_.failure()));
    }

    void on_completion(const ibv_wc& completion) override {
        const bool is_receive = CompletionQueue::is_receive(completion);
        if (is_receive && completion.status == IBV_WC_SUCCESS) {
            api::Immediate immediate;
            if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) immediate = be32toh(completion.imm_data);
            return events_.on_receive_completed(completion.byte_len, immediate,
                                                completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
        }
        for (std::size_t left = is_receive ? 0 : send_queue_.succeeded_by(completion); left > 0 && !stopped_;
             --left) {
            std::uint64_t previous = 0;
            send_queue_.retire(1, [&](const SendQueue::Receipt& receipt, std::size_t index) {
                if (!receipt.is_atomic) return;
                --atomics_pending_;
                previous = atomic_results_.load(index);
            });
            events_.on_send_completed(previous);
        }
        if (completion.status == IBV_WC_WR_FLUSH_ERR) {
            if (!stopped_) loop_.schedule(failure_job_);
        } else if (completion.status != IBV_WC_SUCCESS) {
            fail_soon(failure_of(completion.status, is_receive, device_.name()));
        }
    }

    // The failure waits, since successes or the cause of a flush may be further back in the completion queue.
    void fail_soon(const Error& error) {
        if (stopped_) return;
        if (!failure_) failure_ = error;
        loop_.schedule(failure_job_);
    }

    void fail() {
        completions_->drain();
        if (stopped_) return;
        monitor_->collect();
        events_.on_failed(failure_ ? *failure_ : failure_of(IBV_WC_WR_FLUSH_ERR, false, device_.name()));
    }

    // A raw peer never says that it has let go of a key, so the last few are kept from being used again.
    static constexpr std::size_t keys_in_quarantine = 64;

    Loop& loop_;
    VerbsOptions options_;
    QueuePairEvents& events_;
    Device& device_;
    std::shared_ptr<CompletionQueue> completions_;
    std::shared_ptr<Monitor> monitor_;
    AtomicResults atomic_results_;
    QueuePair queue_pair_;
    SendQueue send_queue_;
    KeyRing keys_{loop_, device_.shared_from_this()};
    FailureWatch failure_watch_{queue_pair_, std::bind_front(&DeviceQueuePair::fail_soon, this)};
    Job flush_job_{[this] { flush(); }};
    Job failure_job_{[this] { fail(); }};
    std::optional<Error> failure_;
    std::size_t atomics_pending_ = 0;
    bool stopped_ = false;
};

}  // namespace belay::detail::verbs
