#include "interop/verbs/engine/device_queues.hpp"

#include "base/failure.hpp"
#include "interop/verbs/engine/translation.hpp"

#include <endian.h>

namespace belay::detail::verbs {

namespace {

// A raw peer never says that it has let go of a key, so the last few are kept from being used again.
constexpr std::size_t keys_in_quarantine = 64;

}  // namespace

DeviceQueues::DeviceQueues(Loop& loop, QueuePairResources resources, VerbsOptions options,
                           QueueEvents& events)
    : loop_(loop),
      options_(std::move(options)),
      events_(events),
      device_(*resources.route.device),
      completions_(std::move(resources.completions)),
      monitor_(std::move(resources.monitor)),
      words_(device_, 0, 0, resources.settings.sends),
      queue_pair_(std::move(resources.route), completions_->get(), options_, resources.settings),
      send_queue_(queue_pair_, completions_->join(*this, resources.settings.completions()), 0),
      // A window can only be bound on a connected queue pair, and keys often go in the private data.
      keys_(device_.shared_from_this(), false, nullptr),
      limits_{resources.settings.scatter_entries, queue_pair_.route().port.max_msg_sz,
              resources.settings.receives, device_.has_atomics()},
      terms_{queue_pair_.get()->qp_num, resources.settings.outstanding_reads,
             resources.settings.outstanding_reads, static_cast<std::uint8_t>(options_.retry_count),
             static_cast<std::uint8_t>(options_.rnr_retry_count)},
      alarm_(queue_pair_, std::bind_front(&DeviceQueues::fail_soon, this)),
      flush_job_([this] { flush(); }),
      failure_job_([this] { fail(); }) {
    monitor_->add(alarm_);
}

api::QueuePairState DeviceQueues::state() const { return state_of(queue_pair_, completions_->capacity()); }

api::Endpoint DeviceQueues::endpoint() const { return to_public(queue_pair_.endpoint()); }

void DeviceQueues::connect(const api::Endpoint& peer) {
    connect_along(queue_pair_.path_to(from_public(peer, queue_pair_.endpoint())));
}

void DeviceQueues::connect(const Rendezvous& rendezvous) {
    connect_along(negotiated_path(rendezvous, queue_pair_, options_));
}

void DeviceQueues::connect_along(const ibv_qp_attr& path) {
    queue_pair_.connect(path);
    terms_.reads_sent = path.max_rd_atomic;
    terms_.reads_accepted = path.max_dest_rd_atomic;
}

void DeviceQueues::stop() noexcept {
    if (std::exchange(stopped_, true)) return;
    alarm_.unlink();
    flush_job_.unlink();
    failure_job_.unlink();
    static_cast<void>(queue_pair_.halt());
    keys_.withdraw_all();
    static_cast<void>(queue_pair_.destroy());
    completions_->leave(send_queue_.id(), queue_pair_.settings().completions());
}

// ---- Posting

void DeviceQueues::post(const Order& order, std::span<const Part> parts) {
    if ((order.opcode == Opcode::read || is_atomic(order.opcode)) && terms_.reads_sent == 0)
        raise(Errc::unsupported, "the peer connected with no responder resources for reads and atomics");
    is_atomic(order.opcode) ? add_atomic(order) : add_copy(order, parts);
    // The first work of a turn goes at once; the rest shares a doorbell at the turn's end.
    if (flush_job_.linked()) return;
    flush();
    loop_.before_sleep(flush_job_);
}

void DeviceQueues::add_atomic(const Order& order) noexcept {
    ibv_send_wr& work = send_queue_.add(opcode_of(order), words_.part(words_.word(send_queue_.next_index())),
                                        {.ends_request = true, .is_atomic = true});
    work.wr.atomic = {order.remote.address, order.operand, order.desired, order.remote.key};
    ++atomics_pending_;
}

void DeviceQueues::add_copy(const Order& order, std::span<const Part> parts) {
    std::size_t size = 0;
    for (const Part& part : parts) size += part.memory.size();
    const bool is_inline = order.opcode != Opcode::read && size <= queue_pair_.inline_size();
    const auto key_of = [&](const Part& part) {
        return is_inline ? 0 : device_.registration_of(*part.region)->lkey;
    };
    for (const Part& part : parts) key_of(part);  // registering may throw, so it comes before any change

    ibv_send_wr& work = send_queue_.add(opcode_of(order), {}, {.ends_request = true});
    for (const Part& part : parts) send_queue_.extend(scatter_entry(part.memory, key_of(part)));
    work.wr.rdma = {order.remote.address, order.remote.key};
    work.imm_data = htobe32(order.immediate.value_or(0));
    if (is_inline && size > 0) work.send_flags |= IBV_SEND_INLINE;
    // A write may otherwise pass an earlier atomic, which may have been abandoned.
    if (order.opcode == Opcode::write && atomics_pending_ > 0) work.send_flags |= IBV_SEND_FENCE;
}

void DeviceQueues::flush() noexcept {
    send_queue_.post();
    completions_->wake();
    if (send_queue_.failure() != 0)
        fail_soon(device_failure(device_.name(), "post work", send_queue_.failure()));
}

void DeviceQueues::post_receive(Part part) {
    const std::uint32_t key = part.memory.empty() ? 0 : device_.registration_of(*part.region)->lkey;
    const std::uint64_t id = send_queue_.id() | SendQueue::receive_bit;
    if (const int status = queue_pair_.post_receive(id, scatter_entry(part.memory, key)))
        device_failure(device_.name(), "post a receive", status).raise();
}

Queues::Key DeviceQueues::expose(Part part, Access access) {
    keys_.limit_quarantine(keys_in_quarantine);
    std::unique_ptr<Exposure> exposure = keys_.expose(*part.region, part.memory, access, limits_.has_atomics);
    const auto remote = load_unaligned<RemoteKey>(exposure->hand_out()->data());
    return {std::move(exposure), {remote.address, remote.key}};
}

// ---- Completions

void DeviceQueues::on_completion(const ibv_wc& completion) {
    const bool is_receive = (completion.wr_id & SendQueue::receive_bit) != 0;
    if (is_receive && completion.status == IBV_WC_SUCCESS) {
        api::Immediate immediate;
        if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) immediate = be32toh(completion.imm_data);
        return events_.on_arrival(completion.byte_len, immediate,
                                  completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
    }
    for (std::size_t left = is_receive ? 0 : send_queue_.succeeded_by(completion); left > 0 && !stopped_;
         --left) {
        const Bytes word = words_.word(send_queue_.oldest_index());
        const bool was_atomic = send_queue_.retire_oldest().is_atomic;
        if (was_atomic) --atomics_pending_;
        events_.on_done(was_atomic ? load_unaligned<std::uint64_t>(word.data()) : 0);
    }
    if (completion.status == IBV_WC_WR_FLUSH_ERR) {
        if (!stopped_) loop_.schedule(failure_job_);
    } else if (completion.status != IBV_WC_SUCCESS) {
        fail_soon(failure_of(completion.status, is_receive, device_.name()));
    }
}

// Not at once: what the other queue has finished, or the cause of a flush, may be further back in the queue.
void DeviceQueues::fail_soon(const Error& error) {
    if (stopped_) return;
    if (!failure_) failure_ = error;
    loop_.schedule(failure_job_);
}

void DeviceQueues::drain() {
    completions_->drain();
    if (failure_) fail();
}

void DeviceQueues::fail() {
    completions_->drain();
    if (stopped_) return;
    monitor_->collect();
    events_.on_failed(failure_ ? *failure_ : failure_of(IBV_WC_WR_FLUSH_ERR, false, device_.name()));
}

}  // namespace belay::detail::verbs
