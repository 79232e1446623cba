#include "interop/fabric/engine/endpoint.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>

namespace belay::fabric::detail {

namespace {

using namespace std::chrono_literals;

// Without a descriptor, naps lengthen with the silence, up to this.
constexpr Duration longest_nap = 1ms;
// Not every event of every provider reaches its descriptor, so no sleep is longer than these.
constexpr Duration longest_sleep_with_traffic = 50ms;
constexpr Duration longest_idle_sleep = 1s;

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

void RegionCloser::operator()(fid_mr* region) const noexcept {
    const std::lock_guard lock(*domain_mutex);
    fi_close(&region->fid);
}

Endpoint::Endpoint(const EndpointOptions& options, Role role)
    : domain_(find_provider(options, role)),
      endpoint_(domain_,
                {.completion_queue_size = provider().info()->tx_attr->size + provider().info()->rx_attr->size,
                 .wants_descriptor = !provider().descriptor_is_always_ready()}),
      address_(endpoint_.address()),
      bell_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)),
      queue_fd_(endpoint_.fd()) {
    if (!bell_) system_failure(Errc::unsupported, "cannot make an event descriptor").raise();
}

fi_addr_t Endpoint::insert_peer(const Address& peer) {
    const std::lock_guard lock(mutex_);
    if (endpoint_.get() == nullptr) service_stopped().raise();
    auto known = peers_.find(peer);
    if (known == peers_.end())
        known = peers_.emplace(peer, Peer{endpoint_.insert_address(peer.bytes()).value(), 0}).first;
    ++known->second.uses;
    return known->second.handle;
}

void Endpoint::remove_peer(const Address& peer) noexcept {
    const std::lock_guard lock(mutex_);
    const auto known = peers_.find(peer);
    if (--known->second.uses > 0) return;
    if (endpoint_.get() != nullptr) endpoint_.remove_address(known->second.handle);
    peers_.erase(known);
}

Region Endpoint::register_memory(ConstBytes memory, std::uint64_t access) {
    const std::lock_guard lock(mutex_);
    if (endpoint_.get() == nullptr) service_stopped().raise();
    return {domain_.register_memory(memory, access, endpoint_.get()).release(), RegionCloser{&mutex_}};
}

Advertisement Endpoint::advertise(const Region& region, ConstBytes memory) const {
    const ofi::RemoteKey key = domain_.remote_key(*region, memory);
    return {address_, key.key, key.base};
}

bool Endpoint::close() noexcept {
    const std::lock_guard lock(mutex_);
    return endpoint_.close();
}

bool Endpoint::freeze() noexcept {
    const std::lock_guard lock(mutex_);
    endpoint_.leak();
    domain_.leak();
    return provider().info()->domain_attr->data_progress == FI_PROGRESS_MANUAL;
}

Result<bool> Endpoint::post(Piece& piece, Direction direction, fi_addr_t peer) {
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
    return piece_failure(number, detail);
}

void Endpoint::poll(std::vector<PieceResult>& results) {
    std::array<fi_cq_msg_entry, 64> entries;
    const std::lock_guard lock(mutex_);
    for (;;) {
        const ssize_t count = fi_cq_read(endpoint_.completion_queue(), entries.data(), entries.size());
        if (count > 0) {
            for (const fi_cq_msg_entry& entry : std::span(entries).first(count)) {
                results.push_back({entry.op_context, std::nullopt});
            }
        } else if (fi_cq_err_entry entry{};
                   count == -FI_EAVAIL && fi_cq_readerr(endpoint_.completion_queue(), &entry, 0) > 0) {
            results.push_back({entry.op_context, describe(entry)});
            // An error that belongs to no piece may repeat without end.
            if (entry.op_context == nullptr) return;
        } else {
            return;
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
        limit =
            queue_fd_ >= 0 ? longest_sleep_with_traffic : std::min((now - last_activity_) / 4, longest_nap);
    }
    limit = std::clamp(deadline - now, Duration::zero(), limit);

    const timespec timeout{.tv_sec = limit / 1s, .tv_nsec = (limit % 1s).count()};
    std::array<pollfd, 2> descriptors{{{bell_.get(), POLLIN, 0}, {queue_fd_, POLLIN, 0}}};
    ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr);
    if (eventfd_t rings = 0; descriptors[0].revents != 0) eventfd_read(bell_.get(), &rings);
}

void Endpoint::wake() const noexcept { eventfd_write(bell_.get(), 1); }

}  // namespace belay::fabric::detail
