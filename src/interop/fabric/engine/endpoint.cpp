#include "interop/fabric/engine/endpoint.hpp"

#include "base/log.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>

namespace belay::fabric::detail {

namespace {

// Without a descriptor, polls grow further apart with the silence, up to this.
constexpr Duration longest_poll_interval = 1ms;
// Not every event of every provider reaches its descriptor, so no sleep is longer than these.
constexpr Duration longest_sleep_with_traffic = 50ms;
constexpr Duration longest_idle_sleep = 1s;
constexpr Duration longest_close = 1s;

Error piece_failure(int number, std::string_view detail) {
    switch (number) {
        case FI_EACCES:
        case FI_EKEYREJECTED:
        case FI_ENOKEY:
            return failure(Errc::access_denied,
                           "the client rejected the key, the range or the direction ({})", detail);
        case FI_ECANCELED:
        case FI_ECONNABORTED:
        case FI_ECONNREFUSED:
        case FI_ECONNRESET:
        case FI_EHOSTUNREACH:
        case FI_ENETUNREACH:
        case FI_ENOTCONN:
        case FI_ESHUTDOWN:
        case FI_ETIMEDOUT:
        case EPIPE:
            return failure(Errc::peer_lost, "the client is gone, or hung up over a wrong key or range ({})",
                           detail);
        default: return failure(Errc::device_error, "the transfer failed ({})", detail);
    }
}

}  // namespace

Endpoint::Endpoint(const EndpointOptions& options, Role role)
    : domain_(find_provider(options, role)),
      endpoint_(domain_,
                {.completion_queue_size = provider().info()->tx_attr->size + provider().info()->rx_attr->size,
                 .wants_descriptor = !provider().descriptor_is_always_ready()}),
      address_(endpoint_.address()),
      wakeup_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)),
      queue_fd_(endpoint_.fd()) {
    if (!wakeup_) system_failure(Errc::unsupported, "cannot make an event descriptor").raise();
    if (role == Role::initiator && completes_writes_early())
        discarded_registration_ = register_memory(discarded_, FI_READ);
}

void Endpoint::discard_byte_of(ofi::WorkRequest& piece) noexcept {
    piece.local = {discarded_.data(), discarded_.size()};
    piece.descriptor = fi_mr_desc(discarded_registration_.get());
}

Peer& Endpoint::insert_peer(const Address& address) {
    const std::lock_guard lock(mutex_);
    if (endpoint_.get() == nullptr) service_stopped().raise();
    if (!peers_.contains(address))
        peers_.emplace(address, Peer{address, *endpoint_.insert_address(address.bytes())});
    Peer& peer = peers_.at(address);
    ++peer.uses;
    return peer;
}

void Endpoint::remove_peer(Peer& peer) noexcept {
    const std::lock_guard lock(mutex_);
    if (--peer.uses > 0) return;
    if (endpoint_.get() != nullptr) endpoint_.remove_address(peer.handle);
    peers_.erase(peers_.find(peer.address));
}

Registration Endpoint::register_memory(ConstBytes memory, std::uint64_t access) {
    const std::lock_guard lock(mutex_);
    if (endpoint_.get() == nullptr) service_stopped().raise();
    return domain_.register_memory(memory, access, endpoint_.get());
}

bool Endpoint::deregister(Registration& registration) noexcept {
    const std::lock_guard lock(mutex_);
    return !endpoint_.is_closing() && ofi::try_close(registration);
}

Advertisement Endpoint::advertise(const Registration& registration, ConstBytes memory) const {
    const ofi::RemoteKey key = domain_.remote_key(*registration, memory);
    return {address_, key.key, key.base};
}

bool Endpoint::close() noexcept {
    const std::lock_guard lock(mutex_);
    return endpoint_.close(longest_close);
}

bool Endpoint::freeze() noexcept {
    const std::lock_guard lock(mutex_);
    endpoint_.leak();
    domain_.leak();
    return provider().info()->domain_attr->data_progress == FI_PROGRESS_MANUAL;
}

Result<bool> Endpoint::post(ofi::WorkRequest& piece, Direction direction, fi_addr_t peer) {
    const std::lock_guard lock(mutex_);
    const ssize_t status = endpoint_.post(piece, direction == Direction::to_client, peer);
    if (status == -FI_EAGAIN) return false;
    if (status != 0) return piece_failure(static_cast<int>(-status), fi_strerror(static_cast<int>(-status)));
    last_activity_ = Clock::now();
    return true;
}

Error Endpoint::describe(const fi_cq_err_entry& entry) const {
    const int number = std::abs(entry.err);
    std::string detail = fi_strerror(number);
    if (entry.prov_errno != 0) {
        std::array<char, 256> buffer{};
        const char* more = fi_cq_strerror(endpoint_.completion_queue(), entry.prov_errno, entry.err_data,
                                          buffer.data(), buffer.size());
        if (more != nullptr && detail != more) detail.append(", ").append(more);
    }
    // EFA says only FI_EINVAL of a key or a range that the client's device refuses. This number is its own.
    constexpr int efa_bad_remote_address = 7;
    const bool refused = provider().is_efa() && entry.prov_errno == efa_bad_remote_address;
    return piece_failure(refused ? FI_EACCES : number, detail);
}

std::vector<WorkCompletion> Endpoint::poll() {
    std::vector<WorkCompletion> completions;
    std::array<fi_cq_msg_entry, 64> entries;
    const std::lock_guard lock(mutex_);
    // Such an error comes of one peer's request, which then fails or times out at that peer.
    if (const std::optional<Error> event = endpoint_.take_event())
        belay::detail::log(LogLevel::warning, "{} (transfer endpoint {})", event->message(),
                           address_.to_string());
    for (;;) {
        const ssize_t count = fi_cq_read(endpoint_.completion_queue(), entries.data(), entries.size());
        if (count > 0) {
            for (const fi_cq_msg_entry& entry : std::span(entries).first(count))
                completions.push_back({entry.op_context, std::nullopt});
        } else if (fi_cq_err_entry entry{};
                   count == -FI_EAVAIL && fi_cq_readerr(endpoint_.completion_queue(), &entry, 0) > 0) {
            completions.push_back({entry.op_context, describe(entry)});
            // An error that belongs to no piece may repeat without end.
            if (entry.op_context == nullptr) return completions;
        } else {
            return completions;
        }
        last_activity_ = Clock::now();
    }
}

void Endpoint::wait(TimePoint deadline, bool expecting) {
    if (queue_fd_ >= 0) {
        const std::lock_guard lock(mutex_);
        const int status = endpoint_.try_wait();
        if (status == -FI_EAGAIN) return;
        if (status != 0) queue_fd_ = -1;
    }
    const TimePoint now = Clock::now();
    Duration limit = longest_idle_sleep;
    if (expecting) {
        limit = queue_fd_ >= 0 ? longest_sleep_with_traffic
                               : std::min((now - last_activity_) / 4, longest_poll_interval);
    }
    limit = std::clamp(deadline - now, Duration::zero(), limit);

    const timespec timeout{.tv_sec = limit / 1s, .tv_nsec = (limit % 1s).count()};
    std::array<pollfd, 2> descriptors{{{wakeup_.get(), POLLIN, 0}, {queue_fd_, POLLIN, 0}}};
    ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr);
    if (eventfd_t count = 0; descriptors[0].revents != 0) eventfd_read(wakeup_.get(), &count);
}

void Endpoint::wake() const noexcept { eventfd_write(wakeup_.get(), 1); }

}  // namespace belay::fabric::detail
