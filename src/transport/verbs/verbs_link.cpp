#include "transport/verbs/verbs_link.hpp"

#include "base/failure.hpp"
#include "transport/framing.hpp"
#include "transport/nudge.hpp"

#include <endian.h>

namespace belay::detail::verbs {

namespace {

// An empty send returns at least half of the credits, so no more than two can be on their way.
constexpr std::size_t receives_for_credits = 2;
constexpr Duration longest_wait_for_refusal = std::chrono::milliseconds(100);

Error completion_error(const std::string& device, ibv_wc_status status) {
    switch (status) {
        case IBV_WC_REM_ACCESS_ERR:
            return {Errc::peer_lost,
                    "a lease was used after its owner had to fence it, which broke the connection"};
        case IBV_WC_WR_FLUSH_ERR: return queue_pair_failure();
        case IBV_WC_RETRY_EXC_ERR: return {Errc::peer_lost, "the peer's device does not answer"};
        default: return failure(Errc::device_error, "{} reports: {}", device, ibv_wc_status_str(status));
    }
}

}  // namespace

Settings VerbsLink::settings_for(const Options& options, const Route& route) {
    Settings settings(options.verbs, route, options.peer_timeout, receives_for_credits,
                      options.verbs.queue_pairs);
    settings.outlast_outages(options, *route.device);
    return settings;
}

VerbsLink::VerbsLink(Loop& loop, QueuePairResources resources, std::shared_ptr<SharedSlots> shared)
    : loop_(loop),
      options_(loop.options().verbs),
      device_(*resources.route.device),
      completions_(std::move(resources.completions)),
      monitor_(std::move(resources.monitor)),
      shared_(std::move(shared)),
      receives_(shared_->next_receive_queue(options_.shared_receives)),
      slots_(device_, shared_->sends, options_.receive_queue_depth),
      atomic_results_(device_, SendQueue::index_count(resources.settings)),
      queue_pair_(std::move(resources.route), completions_->get(), options_, resources.settings,
                  receives_->shared()),
      send_queue_(queue_pair_, completions_->join(*this, resources.settings.completions()),
                  options_.send_queue_depth / 4),
      windows_(loop, device_, send_queue_, std::bind_front(&VerbsLink::add_window_work, this)),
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
    const std::size_t max_payload = Slot::size - sizeof(FramePrefix) - max_head_size;
    limits_ = {.max_payload = max_payload, .max_copied_payload = max_payload};
    const std::size_t inline_size = std::min(queue_pair_.inline_size(), lone_frame_.size());
    lone_payload_limit_ = inline_size + 1 - std::min(inline_size + 1, sizeof(FramePrefix) + usual_head_size);
    monitor_->add(failure_watch_);
    try {
        while (stripes_.size() + 1 < options_.queue_pairs)
            stripes_.push_back(std::make_unique<Stripe>(*this));
        receives_->attach(queue_pair_, *this);
    } catch (...) {
        completions_->leave(send_queue_.id(), queue_pair_.settings().completions());
        throw;
    }
}

VerbsLink::~VerbsLink() {
    stop();
    rail_.quiesce();
    completions_->leave(send_queue_.id(), queue_pair_.settings().completions());
}

std::vector<Endpoint> VerbsLink::endpoints() const {
    std::vector<Endpoint> all{queue_pair_.endpoint()};
    for (const std::unique_ptr<Stripe>& stripe : stripes_) all.push_back(stripe->queue_pair.endpoint());
    return all;
}

std::size_t VerbsLink::connect(std::span<const Endpoint> peer) {
    credits_ = peer.front().receive_slots;
    rail_.on_peer_known(peer.front());
    update_room();
    const ibv_qp_attr path = queue_pair_.path_to(peer.front());
    queue_pair_.connect(path);
    for (; stripes_connected_ < std::min(stripes_.size(), peer.size() - 1); ++stripes_connected_) {
        QueuePair& stripe = stripes_[stripes_connected_]->queue_pair;
        stripe.connect(stripe.path_to(peer[stripes_connected_ + 1]));
    }
    return bytes_in(path.path_mtu);
}

void VerbsLink::on_connected() {
    stripes_.resize(stripes_connected_);
    rail_.on_connected();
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
    // Switches may send each queue pair along a path of its own.
    for (const std::unique_ptr<Stripe>& stripe : stripes_) {
        stripe->send_queue.add_nudge();
        stripe->send_queue.post();
    }
    if (const int status = send_queue_.failure())
        return failed<void>(&loop_, device_failure(device_.name(), "post work", status));
    return probed_.wait(loop_);
}

void VerbsLink::adopt_socket(Descriptor socket, Liveness liveness) {
    control_.emplace(loop_, std::move(socket), liveness);
}

void VerbsLink::start(LinkEvents& events) {
    events_ = &events;
    if (control_) control_->start(std::bind_front(&VerbsLink::on_socket_lost, this));
    failure_watch_.on_port_down = [&events] { events.on_port_down(); };
    loop_.schedule(early_job_);
}

void VerbsLink::stop() noexcept {
    if (std::exchange(stopped_, true)) return;
    delivering_ = false;
    if (events_ != nullptr) flush();
    failure_watch_.unlink();
    for (const std::unique_ptr<Stripe>& stripe : stripes_) stripe->failure_watch.unlink();
    flush_job_.unlink();
    early_job_.unlink();
    nudge_timer_.stop();
    loss_timer_.stop();
    if (control_) control_->stop();
}

// Destroying the queue pairs is the fence, whether or not they halted.
bool VerbsLink::shut_down(KeyRing& keys) noexcept {
    static_cast<void>(queue_pair_.halt());
    for (const std::unique_ptr<Stripe>& stripe : stripes_) static_cast<void>(stripe->queue_pair.halt());
    keys.free_windows();
    receives_->detach(queue_pair_, *this);
    bool destroyed = queue_pair_.destroy();
    for (const std::unique_ptr<Stripe>& stripe : stripes_)
        destroyed = stripe->queue_pair.destroy() && destroyed;
    if (!destroyed) return false;
    keys.on_queue_pairs_gone();
    slots_.retire_all();
    completions_->leave(send_queue_.id(), queue_pair_.settings().completions());
    return true;
}

// ---- Sending frames

void VerbsLink::send(ConstBytes head, std::span<const Piece> payload) {
    copy_frame(add_frame(head.size(), size_of(payload)), head, payload);
    submit();
    update_room();
}

[[gnu::flatten]] void VerbsLink::send_copied(ConstBytes head, ConstBytes payload) {
    if (head.size() != usual_head_size || payload.size() >= lone_payload_limit_ ||
        last_submit_turn_ == loop_.turns() || slot_filled_ != 0 || send_queue_.has_unposted() ||
        !watching_for_loss_)
        return send_in_slot(head, payload);
    // The first frame of a turn goes at once, and one that goes inline needs no slot.
    last_submit_turn_ = loop_.turns();
    --credits_;
    std::byte* const start = put_prefix(lone_frame_.data(), usual_head_size, payload.size());
    std::memcpy(start, head.data(), usual_head_size);
    copy_few_bytes(start + usual_head_size, payload.data(), payload.size());
    send_queue_.post_inline({lone_frame_.data(), sizeof(FramePrefix) + usual_head_size + payload.size()},
                            take_credits_owed());
    if (send_queue_.failure() != 0) loop_.before_sleep(flush_job_);
    if (credits_ == 0 || send_queue_.room() < work_requests_per_frame) has_room_ = false;
    completions_->wake();
}

[[gnu::flatten]] void VerbsLink::send_in_slot(ConstBytes head, ConstBytes payload) noexcept {
    copy_frame(add_frame(head.size(), payload.size()), head, payload);
    submit();
    update_room();
}

// Returns where the frame's head and payload go.
std::byte* VerbsLink::add_frame(std::size_t head_size, std::size_t payload_size) noexcept {
    const std::size_t size = sizeof(FramePrefix) + head_size + payload_size;
    if (size > Slot::size - slot_filled_) seal_slot();
    if (slot_filled_ == 0) {
        open_slot_ = &slots_.open();
        --credits_;
    }
    return put_prefix(open_slot_->data + std::exchange(slot_filled_, slot_filled_ + size), head_size,
                      payload_size);
}

void VerbsLink::seal_slot() noexcept {
    if (slot_filled_ != 0) add_open_slot();
}

[[gnu::flatten]] void VerbsLink::add_open_slot() noexcept {
    add_send(open_slot_->first(std::exchange(slot_filled_, 0)));
    if (slots_.wants_completion()) send_queue_.signal_next();
}

std::uint32_t VerbsLink::take_credits_owed() noexcept {
    return htobe32(static_cast<std::uint32_t>(std::exchange(credits_owed_, 0)));
}

void VerbsLink::add_send(ibv_sge contents) noexcept {
    ibv_send_wr& request =
        send_queue_.add(IBV_WR_SEND_WITH_IMM, contents, {.frees_slot = contents.length > 0});
    request.imm_data = take_credits_owed();
    if (contents.length > 0 && contents.length <= queue_pair_.inline_size())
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
    send_queue_.note_progress();
    for (const std::unique_ptr<Stripe>& stripe : stripes_) stripe->send_queue.note_progress();
    loop_.start_after(nudge_timer_, nudge_interval(loop_.options()));
}

void VerbsLink::nudge_if_stuck() noexcept {
    const auto is_idle = [](const auto& stripe) { return stripe->send_queue.idle(); };
    watching_for_loss_ = !send_queue_.idle() || !std::ranges::all_of(stripes_, is_idle);
    if (!watching_for_loss_) return;
    seal_slot();
    send_queue_.nudge_if_stuck();
    for (const std::unique_ptr<Stripe>& stripe : stripes_) {
        stripe->send_queue.nudge_if_stuck();
        stripe->post();
    }
    watch_for_loss();
    loop_.before_sleep(flush_job_);
    update_room();
}

void VerbsLink::update_room() noexcept {
    has_room_ = credits_ > 0 && slots_.has_spare() && send_queue_.room() >= work_requests_per_frame;
}

void VerbsLink::spend_credit() noexcept {
    --credits_;
    update_room();
}

// Windows leave room for a frame, so that they never change Link::has_room().
void VerbsLink::add_window_work() noexcept {
    if (stopped_) return;
    windows_.add_waiting(work_requests_per_frame);
    loop_.before_sleep(flush_job_);
}

// ---- Completions

[[gnu::flatten]] void VerbsLink::on_completion(const ibv_wc& completion) {
    if (!delivering_) return keep_for_later(completion, {});
    if (completion.status != IBV_WC_SUCCESS) return fail_send(completion);
    retire_through(completion);
    has_room_ && !windows_.has_waiting() ? rail_.announce_progress() : on_sent_without_room();
}

void VerbsLink::keep_for_later(const ibv_wc& completion, ConstBytes contents) {
    if (stopped_) return;
    // The receives are posted again, so only credit would stop the peer.
    if (early_.size() > queue_pair_.settings().completions())
        return on_early_completion(IBV_WC_REM_INV_REQ_ERR);
    early_.emplace_back(completion, std::vector(contents.begin(), contents.end()));
    on_early_completion(completion.status);
}

void VerbsLink::on_early_completion(ibv_wc_status status) {
    if (status != IBV_WC_SUCCESS) {
        if (!early_failure_) early_failure_ = completion_error(device_.name(), status);
        return probed_.fail(*early_failure_);
    }
    const auto is_idle = [](const auto& stripe) { return stripe->send_queue.idle(); };
    if (!early_.empty() && std::ranges::all_of(stripes_, is_idle)) probed_.succeed();
}

void VerbsLink::deliver_early() {
    delivering_ = !stopped_;
    for (const auto& [completion, contents] : std::exchange(early_, {}))
        CompletionQueue::is_receive(completion) ? on_received(completion, contents)
                                                : on_completion(completion);
}

void VerbsLink::retire_through(const ibv_wc& completion) noexcept {
    send_queue_.retire(
        send_queue_.succeeded_by(completion), [this](const SendQueue::Receipt& receipt, std::size_t index) {
            receipt.context != nullptr ? rail_.on_succeeded(receipt, index) : retire_other(receipt);
        });
}

void VerbsLink::retire_other(const SendQueue::Receipt& receipt) noexcept {
    if (receipt.frees_slot) slots_.retire_oldest();
    if (receipt.changes_window) windows_.on_succeeded();
}

void VerbsLink::on_sent_without_room() {
    if (windows_.has_waiting()) add_window_work();
    update_room();
    if (owes_credits()) loop_.before_sleep(flush_job_);
    rail_.announce_progress();
    if (!stopped_) events_->on_room();
}

// The usual completion brings one small frame, and changes nothing else.
[[gnu::flatten]] void VerbsLink::on_received(const ibv_wc& completion, ConstBytes contents) {
    if (!delivering_ || completion.status != IBV_WC_SUCCESS || completion.opcode != IBV_WC_RECV ||
        !has_room_ || credits_owed_ >= most_credits_owed_for_small_frames_ || receives_->failure() != 0 ||
        contents.size() < sizeof(FramePrefix) + usual_head_size)
        return on_unusual_receive(completion, contents);
    const auto prefix = load_unaligned<FramePrefix>(contents.data());
    const ConstBytes payload = contents.subspan(sizeof prefix + usual_head_size);
    if (prefix.head_size != usual_head_size || prefix.payload_size != payload.size() ||
        payload.size() > few_bytes)
        return on_unusual_receive(completion, contents);
    credits_ += be32toh(completion.imm_data);
    ++credits_owed_;
    events_->on_frame(contents.subspan(sizeof prefix, usual_head_size), payload);
}

[[gnu::flatten]] void VerbsLink::on_unusual_receive(const ibv_wc& completion, ConstBytes contents) {
    if (!delivering_) return keep_for_later(completion, contents);
    if (completion.status != IBV_WC_SUCCESS) return fail(completion.status, send_queue_);
    const std::uint32_t immediate = be32toh(completion.imm_data);
    const bool is_write = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
    const bool had_room = has_room_;
    if (is_write) {
        events_->on_immediate(immediate);
    } else {
        credits_ += immediate;
        if (!had_room) update_room();
        deliver_frames(contents);
    }
    if (stopped_) return;
    if (receives_->failure() != 0) return fail_to("post a receive", receives_->failure());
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
    if (parse_whole_frames(frames, deliver)) return;
    ends_connection_ = true;
    fail(malformed_frame());
}

// ---- Failing

// An owner hangs up when its device refuses a fenced key. The refusal says more, but may arrive later.
void VerbsLink::on_socket_lost(const Error& error) {
    const auto has_request = [](const auto& stripe) {
        return stripe->send_queue.oldest_context() != nullptr;
    };
    const bool may_be_refused =
        send_queue_.oldest_context() != nullptr || std::ranges::any_of(stripes_, has_request);
    if (!control_->hung_up() || !may_be_refused) return lose(error);
    control_->stop();
    lose_soon(error, longest_wait_for_refusal);
}

void VerbsLink::lose_soon(const Error& error, Duration delay) noexcept {
    if (stopped_ || loss_timer_.deadline() != never) return;
    coming_loss_ = error;
    loop_.start_after(loss_timer_, delay);
}

// The end must not overtake what has arrived.
void VerbsLink::lose(const Error& error) {
    if (events_ == nullptr) {
        early_failure_ = error;
        return probed_.fail(error);
    }
    drain();
    fail(error);
}

void VerbsLink::drain() {
    deliver_early();
    completions_->drain();
}

void VerbsLink::fail_send(const ibv_wc& completion) {
    retire_through(completion);
    fail(completion.status, send_queue_);
}

void VerbsLink::fail(ibv_wc_status status, const SendQueue& send_queue) {
    if (status == IBV_WC_REM_ACCESS_ERR) {
        ends_connection_ = true;
        rail_.on_access_error(static_cast<Cookie>(send_queue.oldest_context()));
    }
    rail_.announce_progress();  // What succeeded before the failure must be seen first.
    fail(completion_error(device_.name(), status));
}

void VerbsLink::fail_to(const char* action, int status) {
    fail(device_failure(device_.name(), action, status));
}

void VerbsLink::fail(const Error& error) {
    if (stopped_) return;
    monitor_->collect();
    ends_connection_ ? events_->on_link_lost(error) : events_->on_path_lost(error);
}

}  // namespace belay::detail::verbs
