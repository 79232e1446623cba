#include "transport/ofi/shared_endpoint.hpp"

#include "base/log.hpp"
#include "transport/carrier/packet_stream.hpp"

#include <algorithm>
#include <numeric>

namespace belay::detail::ofi {

namespace {

// Addresses are never removed: EFA would number its messages afresh, while the peer went on counting. So an
// endpoint that has met this many makes way for a new one.
constexpr std::size_t most_addresses = 1024;

constexpr Duration longest_close = std::chrono::seconds(1);

// Every link's share of the send queue is set aside, so that stalled peers cannot fill it for the others.
std::size_t capacity_of(const Provider& provider, bool one_sided) {
    const std::size_t share = Staging::send_slots + (one_sided ? Staging::max_requests : 0);
    return std::max<std::size_t>(provider.info()->tx_attr->size / share, 1);
}

bool is_idle(const SharedEndpoint::Seat& seat) noexcept {
    return seat.left_behind && seat.sends_pending + seat.requests_pending == 0;
}

}  // namespace

SharedEndpoint::SharedEndpoint(Loop& loop, std::shared_ptr<Domain> domain, bool one_sided)
    : loop_(loop),
      domain_(std::move(domain)),
      one_sided_(one_sided),
      packet_size_(packet_size_of(domain_->provider())),
      capacity_(capacity_of(domain_->provider(), one_sided)),
      receive_memory_(Mapping::anonymous(receive_count * packet_size_)),
      unposted_(receive_count),
      endpoint_(*domain_,
                {.completion_queue_size = domain_->provider().info()->tx_attr->size + receive_count}) {
    if (!receive_memory_)
        system_failure(Errc::out_of_memory, "cannot map an endpoint's slots", ENOMEM).raise();
    if (domain_->provider().needs(FI_MR_LOCAL))
        receive_registration_ = domain_->register_memory(receive_memory_.bytes(), FI_RECV, endpoint_.get());
    std::iota(unposted_.begin(), unposted_.end(), 0);
    // EFA fills its own pools of packets in the first poll, which is too slow for the loop.
    read_completions();
}

// ---- Seats

SharedEndpoint::Seat* SharedEndpoint::take_seat() {
    const std::lock_guard lock(mutex_);
    return retired_ || seats_.size() >= capacity_ ? nullptr : &seats_.emplace_back();
}

fi_addr_t SharedEndpoint::address_of(ConstBytes peer) {
    const std::lock_guard inserting(inserting_);
    Blob address(peer.begin(), peer.end());
    std::unique_lock lock(mutex_);
    if (const auto known = addresses_.find(address); known != addresses_.end()) {
        // A provider may never recover from a send that failed. If the handshake's probe finds that it has
        // not, the next attempt gets another endpoint.
        if (failed_addresses_.contains(known->second)) retired_ = true;
        return known->second;
    }
    lock.unlock();
    const Result<fi_addr_t> inserted = endpoint_.insert_address(peer);
    if (!inserted) raise(Errc::unsupported, "libfabric cannot use the peer's address");
    lock.lock();
    addresses_.emplace(std::move(address), *inserted);
    if (addresses_.size() >= most_addresses) retired_ = true;
    return *inserted;
}

bool SharedEndpoint::is_spent() const {
    const std::lock_guard lock(mutex_);
    return retired_ && seats_.empty();
}

void SharedEndpoint::attach(Seat& seat, CarrierEvents& events, Poller& link, const Staging& staging,
                            std::uint64_t cookie) {
    seat.free_receive_slots.resize(Staging::receive_slots);
    std::iota(seat.free_receive_slots.rbegin(), seat.free_receive_slots.rend(), 0);
    if (seats_polled_ == 0 && endpoint_.fd() >= 0)
        watch_.start(loop_.reactor(), endpoint_.fd(), EPOLLIN | EPOLLET);
    ++seats_polled_;
    seat.was_attached = true;
    seat.events = &events;
    seat.link = &link;
    seat.staging = &staging;
    seat.cookie = cookie;
    by_cookie_.emplace(cookie, &seat);
    pace_.on_work();
    loop_.wake(*this);
}

void SharedEndpoint::detach(Seat& seat) noexcept {
    if (std::exchange(seat.events, nullptr) != nullptr) by_cookie_.erase(seat.cookie);
}

void SharedEndpoint::leave(Seat& seat, Mapping slots) noexcept {
    detach(seat);
    const std::lock_guard lock(mutex_);
    seat.left_behind = std::move(slots);
    if (is_idle(seat)) free(std::ranges::find(seats_, &seat, [](Seat& other) { return &other; }));
}

// Another thread may destroy an endpoint that has no seats, so this must not be called from poll().
void SharedEndpoint::free_idle_seats() noexcept {
    const std::lock_guard lock(mutex_);
    for (auto next = seats_.begin(); next != seats_.end();) {
        if (const auto seat = next++; is_idle(*seat)) free(seat);
    }
}

void SharedEndpoint::free(std::list<Seat>::iterator seat) noexcept {
    if (seat->was_attached && --seats_polled_ == 0) leave_loop();
    seats_.erase(seat);
}

void SharedEndpoint::leave_loop() noexcept {
    watch_.stop();
    poll_timer_.stop();
    free_timer_.stop();
    Poller::unlink();
}

bool SharedEndpoint::close() noexcept {
    leave_loop();
    // A registration that is bound to the endpoint has to go first, and any other last.
    if (domain_->provider().needs(FI_MR_ENDPOINT)) receive_registration_.reset();
    return closed_ = endpoint_.close(longest_close);
}

// ---- Work

// For a dead peer, some providers say "try again" for ever. The control socket ends that.
bool SharedEndpoint::on_posted(Seat& seat, Seat::Work& work, ssize_t status) noexcept {
    pace_.on_work();
    loop_.wake(*this);
    if (status == 0) {
        work.seat = &seat;
        ++(work.kind == Pending::send ? seat.sends_pending : seat.requests_pending);
    } else if (status != -FI_EAGAIN) {
        seat.events->on_failure(lost_peer(status));
    }
    return status != -FI_EAGAIN;
}

bool SharedEndpoint::progress() noexcept {
    loop_.wake(*this);  // Reading the queue may undo what arm() did.
    return read_completions();
}

bool SharedEndpoint::arm() {
    if (endpoint_.fd() >= 0 && unposted_.empty()) return endpoint_.try_wait() == FI_SUCCESS;
    loop_.start_after(poll_timer_, pace_.next_sleep(loop_.now()));
    return true;
}

bool SharedEndpoint::read_completions() noexcept {
    // One peer can cause such an error, so the links go on. What it has done to the endpoint is unknown.
    if (const std::optional<Error> event = endpoint_.take_event()) {
        log(LogLevel::warning, "{}; new connections on {} get another endpoint", cause_of(*event),
            domain_->provider().info()->domain_attr->name);
        const std::lock_guard lock(mutex_);
        retired_ = true;
    }
    std::array<fi_cq_msg_entry, 32> entries;
    const ssize_t count = fi_cq_read(endpoint_.completion_queue(), entries.data(), entries.size());
    if (count == -FI_EAVAIL) {
        fi_cq_err_entry entry{};
        if (fi_cq_readerr(endpoint_.completion_queue(), &entry, 0) > 0)
            complete(entry.op_context, 0, entry.err != 0 ? entry.err : FI_EOTHER);
    } else if (count < 0 && count != -FI_EAGAIN) {
        fail_all(count);
    }
    for (const fi_cq_msg_entry& entry : std::span(entries).first(std::max<ssize_t>(count, 0)))
        complete(entry.op_context, entry.len, 0);
    post_receives();
    const bool worked = count > 0 || count == -FI_EAVAIL;
    if (worked) pace_.on_work();
    return worked;
}

void SharedEndpoint::fail_all(ssize_t status) noexcept {
    for (const auto& [cookie, seat] : by_cookie_) {
        seat->events->on_failure(fabric_failure("go on with an endpoint", status));
    }
    const std::lock_guard lock(mutex_);
    retired_ = true;
}

Bytes SharedEndpoint::receive_slot(std::size_t index) const noexcept {
    return receive_memory_.bytes().subspan(index * packet_size_, packet_size_);
}

void SharedEndpoint::post_receives() noexcept {
    void* const descriptor = receive_registration_ ? fi_mr_desc(receive_registration_.get()) : nullptr;
    for (; !unposted_.empty(); unposted_.pop_back()) {
        const std::size_t index = unposted_.back();
        const ssize_t status = fi_recv(endpoint_.get(), receive_slot(index).data(), packet_size_, descriptor,
                                       FI_ADDR_UNSPEC, &receives_[index].as(Pending::receive, index));
        if (status != 0) return status == -FI_EAGAIN ? void() : fail_all(status);
    }
}

void SharedEndpoint::complete(void* context, std::size_t size, int error) noexcept {
    // rxm reports errors of its own, with no context. A link that they harm fails by its own sends.
    if (context == nullptr) return;
    Pending& pending = *static_cast<Pending*>(context);
    if (pending.kind == Pending::receive) {
        if (error == 0) deliver(receive_slot(pending.index).first(size));
        unposted_.push_back(pending.index);
        return;
    }
    pending.registration.reset();
    Seat& seat = *static_cast<Seat::Work&>(pending).seat;
    const bool is_send = pending.kind == Pending::send;
    --(is_send ? seat.sends_pending : seat.requests_pending);
    if (is_send && error != 0) {
        const std::lock_guard lock(mutex_);
        failed_addresses_.insert(seat.peer);
    }
    if (seat.events == nullptr) {
        if (is_idle(seat)) loop_.start_after(free_timer_, Duration::zero());
        return;
    }
    if (error != 0) return seat.events->on_failure(lost_peer(error));
    is_send ? seat.events->on_sent(pending.index) : seat.events->on_request_done(pending.index);
    loop_.wake(*seat.link);
}

void SharedEndpoint::deliver(ConstBytes packet) noexcept {
    if (packet.size() < sizeof(PacketStream::Header)) return;
    const auto known = by_cookie_.find(load_unaligned<PacketStream::Header>(packet.data()).cookie);
    if (known == by_cookie_.end()) return;
    // A link keeps no more packets than its window, and it has more slots than that.
    Seat& seat = *known->second;
    const std::size_t slot = seat.free_receive_slots.back();
    copy_into(seat.staging->receive_slot(slot).data(), packet);
    if (seat.events->on_received(slot, packet.size())) seat.free_receive_slots.pop_back();
    loop_.wake(*seat.link);
}

}  // namespace belay::detail::ofi
