#include "transport/verbs/verbs_link.hpp"

#include "base/failure.hpp"
#include "transport/framing.hpp"
#include "transport/nudge.hpp"

#include <endian.h>

namespace belay::detail::verbs {

namespace {

// An empty send returns at least half of the credits, so no more than two can be on their way.
constexpr std::size_t receives_for_credits = 2;
constexpr std::size_t most_send_slots = 16;
constexpr unsigned most_nudges = 8;
constexpr Duration longest_wait_for_refusal = std::chrono::milliseconds(100);

Error completion_error(const std::string& device, ibv_wc_status status) {
    switch (status) {
        case IBV_WC_REM_ACCESS_ERR:
            return {Errc::peer_lost,
                    "a lease was used after its owner had to fence it, which broke the connection"};
        case IBV_WC_WR_FLUSH_ERR:
            return {Errc::peer_lost, "the queue pair failed, as it does when a peer uses a fenced lease"};
        case IBV_WC_RETRY_EXC_ERR: return {Errc::peer_lost, "the peer's device does not answer"};
        default: return failure(Errc::device_error, "{} reports: {}", device, ibv_wc_status_str(status));
    }
}

}  // namespace

Settings VerbsLink::settings_for(const Options& options, const Route& route) {
    Settings settings(options.verbs, route, options.peer_timeout, receives_for_credits);
    settings.outlast_outages(options, *route.device);
    return settings;
}

VerbsLink::VerbsLink(Loop& loop, QueuePairResources resources)
    : loop_(loop),
      options_(loop.options().verbs),
      device_(*resources.route.device),
      completions_(std::move(resources.completions)),
      monitor_(std::move(resources.monitor)),
      slots_(device_, std::min(options_.receive_queue_depth, most_send_slots), resources.settings.receives,
             SendQueue::index_count(resources.settings)),
      queue_pair_(std::move(resources.route), completions_->get(), options_, resources.settings),
      send_queue_(queue_pair_, completions_->join(*this, resources.settings.completions()),
                  std::min(options_.send_queue_depth / 4, slots_.sends() / 2)),
      rail_(*this),
      failure_watch_(queue_pair_, std::bind_front(&VerbsLink::lose, this)),
      flush_job_([this] {
          flush();
          if (send_queue_.failure() != 0) fail_to("post work", send_queue_.failure());
      }),
      early_job_([this] {
          deliver_early();
          if (early_failure_) lose(*early_failure_);
      }) {
    const std::size_t max_payload = Slots::slot_size - sizeof(FramePrefix) - max_head_size;
    limits_ = {.max_payload = max_payload, .max_copied_payload = max_payload};
    monitor_->add(failure_watch_);
}

VerbsLink::~VerbsLink() {
    stop();
    rail_.quiesce();
    completions_->leave(send_queue_.id(), queue_pair_.settings().completions());
}

std::size_t VerbsLink::connect(const Endpoint& peer) {
    for (std::uint32_t slot = 0; slot < slots_.receives(); ++slot) {
        if (const int status = post_receive(slot))
            device_failure(device_.name(), "post a receive", status).raise();
    }
    credits_ = peer.receive_slots;
    rail_.on_connected(peer);
    update_room();
    const ibv_qp_attr path = queue_pair_.path_to(peer);
    queue_pair_.connect(path);
    return bytes_in(path.path_mtu);
}

// The peer's worker takes no part. The packet is a full one, as a switch may drop only those.
Operation<void> VerbsLink::probe(ConstBytes filler, std::size_t size) {
    if (credits_ == 0) return failed<void>(&loop_, {Errc::protocol_error, "the peer has no receives"});
    std::array<std::byte, max_head_size> head{};
    std::ranges::copy(filler, head.begin());
    while (slot_filled_ < size) copy_frame(add_frame(head.size(), 0), head, ConstBytes());
    seal_slot();
    send_queue_.signal_next();
    send_queue_.post();
    completions_->wake();
    update_room();
    if (const int status = send_queue_.failure())
        return failed<void>(&loop_, device_failure(device_.name(), "post work", status));
    return probed_.wait(loop_);
}

void VerbsLink::adopt_socket(Descriptor socket, Liveness liveness) {
    control_.emplace(loop_, std::move(socket), liveness);
}

void VerbsLink::start(LinkEvents& events) {
    events_ = &events;
    control_->start(std::bind_front(&VerbsLink::on_socket_lost, this));
    loop_.schedule(early_job_);
}

void VerbsLink::stop() noexcept {
    if (std::exchange(stopped_, true)) return;
    delivering_ = false;
    if (events_ != nullptr) flush();
    failure_watch_.unlink();
    flush_job_.unlink();
    early_job_.unlink();
    nudge_timer_.stop();
    refusal_timer_.stop();
    if (control_) control_->stop();
}

// ---- Sending frames

void VerbsLink::send(ConstBytes head, std::span<const Piece> payload) {
    copy_frame(add_frame(head.size(), size_of(payload)), head, payload);
    submit();
    update_room();
}

[[gnu::flatten]] void VerbsLink::send_copied(ConstBytes head, ConstBytes payload) {
    copy_frame(add_frame(head.size(), payload.size()), head, payload);
    submit();
    update_room();
}

// Returns where the frame's head and payload go.
std::byte* VerbsLink::add_frame(std::size_t head_size, std::size_t payload_size) noexcept {
    const std::size_t size = sizeof(FramePrefix) + head_size + payload_size;
    if (size > Slots::slot_size - slot_filled_) seal_slot();
    if (slot_filled_ == 0) {
        open_slot_ = slots_.send_slot(next_slot_).data();
        if (++next_slot_ == slots_.sends()) next_slot_ = 0;
        --credits_;
        ++slots_in_use_;
    }
    return put_prefix(open_slot_ + std::exchange(slot_filled_, slot_filled_ + size), head_size, payload_size);
}

void VerbsLink::seal_slot() noexcept {
    if (slot_filled_ != 0) add_open_slot();
}

[[gnu::flatten]] void VerbsLink::add_open_slot() noexcept {
    add_send({open_slot_, std::exchange(slot_filled_, 0)});
}

void VerbsLink::add_send(Bytes contents) noexcept {
    ibv_send_wr& request =
        send_queue_.add(IBV_WR_SEND_WITH_IMM, slots_.part(contents), {.frees_slot = !contents.empty()});
    request.imm_data = htobe32(static_cast<std::uint32_t>(std::exchange(credits_owed_, 0)));
    if (!contents.empty() && contents.size() <= queue_pair_.inline_size())
        request.send_flags |= IBV_SEND_INLINE;
}

// The first work of a turn goes at once. The rest shares a doorbell at the turn's end.
void VerbsLink::submit() noexcept {
    if (std::exchange(last_submit_turn_, loop_.turns()) != loop_.turns()) {
        on_posted();
        seal_slot();
        send_queue_.post();
        if (send_queue_.failure() == 0) return;
    }
    loop_.before_sleep(flush_job_);
}

[[gnu::flatten]] void VerbsLink::flush() noexcept {
    seal_slot();
    if (owes_credits() && send_queue_.room() > 0) add_send({});
    if (!send_queue_.has_unposted()) return;
    send_queue_.post();
    on_posted();
    update_room();
}

void VerbsLink::on_posted() noexcept {
    completions_->wake();
    if (!watching_for_loss_) watch_for_loss();
}

void VerbsLink::watch_for_loss() noexcept {
    watching_for_loss_ = true;
    if (std::exchange(retired_at_last_look_, send_queue_.retired()) != send_queue_.retired()) nudges_ = 0;
    loop_.start_after(nudge_timer_, nudge_interval(loop_.options()));
}

// A write of no bytes needs neither a key nor a receive, and the peer's worker never sees it.
void VerbsLink::nudge_if_stuck() noexcept {
    watching_for_loss_ = false;
    if (send_queue_.idle()) return;
    seal_slot();
    if (send_queue_.retired() == retired_at_last_look_ && nudges_ < most_nudges && send_queue_.room() > 0) {
        ++nudges_;
        send_queue_.add(IBV_WR_RDMA_WRITE, {}, {}).wr.rdma = {};
        send_queue_.signal_next();
    }
    watch_for_loss();
    loop_.before_sleep(flush_job_);
    update_room();
}

void VerbsLink::update_room() noexcept {
    has_room_ =
        credits_ > 0 && slots_in_use_ < slots_.sends() && send_queue_.room() >= work_requests_per_frame;
}

void VerbsLink::spend_credit() noexcept {
    --credits_;
    update_room();
}

void VerbsLink::bind(ibv_mw* window, std::uint32_t key, const ibv_mw_bind_info& info) noexcept {
    ibv_send_wr& request = send_queue_.add(IBV_WR_BIND_MW, {}, {});
    request.bind_mw = {window, key, info};
    // It is posted now, because the window may be gone by the end of the turn.
    send_queue_.post();
    completions_->wake();
    update_room();
}

// ---- Completions

[[gnu::flatten]] void VerbsLink::on_completion(const ibv_wc& completion) {
    if (!delivering_) return keep_for_later(completion);
    CompletionQueue::is_receive(completion) ? on_received(completion) : on_sent(completion);
}

void VerbsLink::keep_for_later(const ibv_wc& completion) {
    if (stopped_) return;
    early_.push_back(completion);
    if (completion.status != IBV_WC_SUCCESS)
        return probed_.fail(completion_error(device_.name(), completion.status));
    probed_.succeed();
}

void VerbsLink::deliver_early() {
    delivering_ = !stopped_;
    for (const ibv_wc& completion : std::exchange(early_, {})) on_completion(completion);
}

void VerbsLink::retire_through(const ibv_wc& completion) noexcept {
    send_queue_.retire(send_queue_.succeeded_by(completion),
                       [this](const SendQueue::Receipt& receipt, std::size_t index) {
                           if (receipt.context != nullptr) {
                               rail_.on_succeeded(receipt, index);
                           } else if (receipt.frees_slot) {
                               --slots_in_use_;
                           }
                       });
}

void VerbsLink::on_sent(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS) return fail(completion);
    retire_through(completion);
    has_room_ ? rail_.announce_progress() : on_sent_without_room();
}

void VerbsLink::on_sent_without_room() {
    update_room();
    if (owes_credits()) loop_.before_sleep(flush_job_);
    rail_.announce_progress();
    if (!stopped_) events_->on_room();
}

[[gnu::flatten]] void VerbsLink::on_received(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS) return fail(completion);
    const std::uint32_t slot = CompletionQueue::sequence_of(completion);
    const std::uint32_t immediate = be32toh(completion.imm_data);
    const bool is_write = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
    const bool had_room = has_room_;
    if (is_write) {
        events_->on_immediate(immediate);
    } else {
        credits_ += immediate;
        if (!had_room) update_room();
        deliver_frames(
            slots_.receive_slot(slot).first(std::min<std::size_t>(completion.byte_len, Slots::slot_size)));
    }
    if (stopped_) return;
    if (const int status = post_receive(slot)) return fail_to("post a receive", status);
    if (is_write || completion.byte_len > 0) ++credits_owed_;
    if (owes_credits()) return_credits();
    if (!had_room) events_->on_room();
}

// The first return of a turn goes at once, as the peer may be waiting for it.
void VerbsLink::return_credits() noexcept {
    if (std::exchange(last_submit_turn_, loop_.turns()) != loop_.turns()) flush();
    loop_.before_sleep(flush_job_);
}

void VerbsLink::deliver_frames(ConstBytes frames) {
    const auto deliver = [this](ConstBytes head, ConstBytes payload) {
        if (!stopped_) events_->on_frame(head, payload);
        return !stopped_;
    };
    if (!parse_whole_frames(frames, deliver)) fail(malformed_frame());
}

int VerbsLink::post_receive(std::uint32_t slot) noexcept {
    return queue_pair_.post_receive(
        CompletionQueue::work_request_id(send_queue_.id() | CompletionQueue::receive_bit, slot),
        slots_.part(slots_.receive_slot(slot)));
}

// An owner hangs up when its device refuses a fenced key. The refusal says more, but may arrive later.
void VerbsLink::on_socket_lost(const Error& error) {
    if (!control_->hung_up() || send_queue_.oldest_context() == nullptr) return lose(error);
    hang_up_ = error;
    control_->stop();
    loop_.start_after(refusal_timer_, longest_wait_for_refusal);
}

// The end must not overtake what has arrived.
void VerbsLink::lose(const Error& error) {
    if (events_ == nullptr) {
        early_failure_ = error;
        return probed_.fail(error);
    }
    deliver_early();
    completions_->drain();
    fail(error);
}

void VerbsLink::fail(const ibv_wc& completion) {
    if (!CompletionQueue::is_receive(completion)) retire_through(completion);
    if (completion.status == IBV_WC_REM_ACCESS_ERR)
        rail_.on_access_error(static_cast<Cookie>(send_queue_.oldest_context()));
    rail_.announce_progress();  // What succeeded before the failure must be seen first.
    fail(completion_error(device_.name(), completion.status));
}

void VerbsLink::fail_to(const char* action, int status) {
    fail(device_failure(device_.name(), action, status));
}

void VerbsLink::fail(const Error& error) {
    if (stopped_) return;
    monitor_->collect();
    events_->on_link_lost(error);
}

}  // namespace belay::detail::verbs
