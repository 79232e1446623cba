#include "interop/fabric/engine/endpoint.hpp"

#include "base/random.hpp"
#include "base/signals.hpp"

#include <poll.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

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
    : info_(find_endpoint(options, role)), bell_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    if (!bell_) system_failure(Errc::unsupported, "cannot make an event descriptor").raise();

    // Opening an EFA endpoint opens one of shm, which installs handlers.
    const belay::detail::KeepSignalHandlers handlers;

    fabric_ = ofi::open<fid_fabric>(
        "open the fabric", [&](auto** made) { return fi_fabric(info_->fabric_attr, made, nullptr); });
    domain_ = ofi::open<fid_domain>(
        "open the domain", [&](auto** made) { return fi_domain(fabric_.get(), info_.get(), made, nullptr); });
    fi_av_attr table{};
    table.type = FI_AV_TABLE;
    peer_table_ = ofi::open<fid_av>("open an address vector", [&](auto** made) {
        return fi_av_open(domain_.get(), &table, made, nullptr);
    });
    open_queue();
    endpoint_ = ofi::open<fid_ep>("open an endpoint", [&](auto** made) {
        return fi_endpoint(domain_.get(), info_.get(), made, nullptr);
    });
#if FI_VERSION_GE(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), FI_VERSION(1, 21))
    // Keeps EFA from passing local clients to shm. Providers without the option have no such path.
    const bool permitted = false;
    fi_setopt(&endpoint_->fid, FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &permitted, sizeof permitted);
#endif
    ofi::check(fi_ep_bind(endpoint_.get(), &peer_table_->fid, 0), "bind the address vector");
    ofi::check(fi_ep_bind(endpoint_.get(), &queue_->fid, FI_TRANSMIT | FI_RECV), "bind the completion queue");
    ofi::check(fi_enable(endpoint_.get()), "enable the endpoint");

    std::array<std::byte, Address::max_size> name{};
    std::size_t size = name.size();
    ofi::check(fi_getname(&endpoint_->fid, name.data(), &size), "name the endpoint");
    address_ = Address(std::span(name).first(size));
    check_access_is_enforced();
}

// The cache of the verbs provider opens all that it registers to remote reads and writes, and keeps it so
// after it is closed. Only the environment can turn it off. It gives two registrations one key.
void Endpoint::check_access_is_enforced() {
    if (!std::string_view(info_->fabric_attr->prov_name).starts_with("verbs")) return;
    const std::vector<std::byte> probe(1);
    const Region local = register_memory(probe, FI_WRITE), remote = register_memory(probe, FI_REMOTE_READ);
    if (fi_mr_key(local.get()) != fi_mr_key(remote.get())) return;
    raise(Errc::unsupported,
          "libfabric's registration cache for verbs ignores access rights; start the program with "
          "FI_MR_CACHE_MAX_COUNT=0 in its environment");
}

void Endpoint::open_queue() {
    fi_cq_attr attributes{};
    attributes.format = FI_CQ_FORMAT_CONTEXT;
    attributes.size = info_->tx_attr->size + info_->rx_attr->size;
    const auto open = [&](fid_cq** made) { return fi_cq_open(domain_.get(), &attributes, made, nullptr); };

    // The descriptor of the net provider is always ready.
    if (std::string_view(info_->fabric_attr->prov_name) != "net") {
        attributes.wait_obj = FI_WAIT_FD;
        if (fid_cq* queue = nullptr; open(&queue) == 0) {
            queue_.reset(queue);
            if (fi_control(&queue_->fid, FI_GETWAIT, &queue_fd_) != 0) queue_fd_ = -1;
            return;
        }
    }
    attributes.wait_obj = FI_WAIT_NONE;
    queue_ = ofi::open<fid_cq>("open a completion queue", open);
}

// libfabric is given no size, and reads as far as the bytes themselves tell it to.
void Endpoint::check_peer_address(const Address& peer) const {
    const ConstBytes ours = address_.bytes();
    const ConstBytes theirs = peer.bytes();
    const char* provider = info_->fabric_attr->prov_name;
    if (info_->addr_format == FI_ADDR_STR) {
        if (!theirs.empty() && theirs.back() == std::byte{0}) return;
        failure(Errc::invalid_argument, "an address of {} is text that ends in a zero byte", provider)
            .raise();
    }
    if (theirs.size() != ours.size()) {
        failure(Errc::invalid_argument, "the address has {} bytes, and those of this {} endpoint have {}",
                theirs.size(), provider, ours.size())
            .raise();
    }
    const std::uint32_t format = info_->addr_format;
    const bool is_socket_address = format == FI_SOCKADDR || format == FI_SOCKADDR_IN ||
                                   format == FI_SOCKADDR_IN6 || format == FI_SOCKADDR_IB;
    if (is_socket_address && std::memcmp(theirs.data(), ours.data(), sizeof(sa_family_t)) != 0) {
        failure(Errc::invalid_argument, "the address {} is of another family than this endpoint's, {}",
                peer.to_string(), address_.to_string())
            .raise();
    }
}

fi_addr_t Endpoint::insert_peer(const Address& peer) {
    check_peer_address(peer);
    const std::lock_guard lock(mutex_);
    if (!endpoint_) service_stopped().raise();
    auto known = peers_.find(peer);
    if (known == peers_.end()) {
        fi_addr_t handle = FI_ADDR_NOTAVAIL;
        const int inserted = fi_av_insert(peer_table_.get(), peer.bytes().data(), 1, &handle, 0, nullptr);
        if (inserted < 0) ofi::check(inserted, "insert an address");
        if (inserted != 1) {
            failure(Errc::invalid_argument, "libfabric rejects the address {}", peer.to_string()).raise();
        }
        known = peers_.emplace(peer, Peer{handle, 0}).first;
    }
    ++known->second.uses;
    return known->second.handle;
}

void Endpoint::remove_peer(const Address& peer) noexcept {
    const std::lock_guard lock(mutex_);
    const auto known = peers_.find(peer);
    if (--known->second.uses > 0) return;
    if (endpoint_) fi_av_remove(peer_table_.get(), &known->second.handle, 1, 0);
    peers_.erase(known);
}

// A key that opens memory to peers should not be guessed, nor be that of an earlier process at this address.
std::uint64_t Endpoint::choose_key(std::uint64_t access) {
    if (has_mode(FI_MR_PROV_KEY)) return 0;
    std::uint64_t key = next_local_key_++;
    if ((access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0) {
        belay::detail::fill_random(std::as_writable_bytes(std::span(&key, 1)));
    }
    const std::size_t size = info_->domain_attr->mr_key_size;
    return size > 0 && size < sizeof key ? key % (std::uint64_t{1} << (8 * size)) : key;
}

Region Endpoint::register_memory(ConstBytes memory, std::uint64_t access) {
    const std::lock_guard lock(mutex_);
    if (!endpoint_) service_stopped().raise();
    fid_mr* made = nullptr;
    const int status = fi_mr_reg(domain_.get(), memory.data(), memory.size(), access, 0, choose_key(access),
                                 0, &made, nullptr);
    if (status != 0) {
        const char* remedy = status == -FI_ENOMEM ? " (is `ulimit -l` high enough?)" : "";
        ofi::check(status, fmt::format("register {} bytes{}", memory.size(), remedy));
    }
    ofi::Handle<fid_mr> region(made);
    if (has_mode(FI_MR_ENDPOINT)) {
        ofi::check(fi_mr_bind(made, &endpoint_->fid, 0), "bind memory to the endpoint");
        ofi::check(fi_mr_enable(made), "enable registered memory");
    }
    return {region.release(), RegionCloser{&mutex_}};
}

Advertisement Endpoint::advertise(const Region& region, ConstBytes memory) const noexcept {
    return {address_, fi_mr_key(region.get()),
            has_mode(FI_MR_VIRT_ADDR) ? reinterpret_cast<std::uintptr_t>(memory.data()) : 0};
}

bool Endpoint::close() noexcept {
    const std::lock_guard lock(mutex_);
    if (endpoint_ && fi_close(&endpoint_->fid) != 0) return false;
    static_cast<void>(endpoint_.release());
    return true;
}

bool Endpoint::can_close_in_mid_read() const noexcept {
    return fi_version() >= FI_VERSION(1, 18) ||
           std::string_view(info_->fabric_attr->prov_name) != "tcp;ofi_rxm";
}

bool Endpoint::freeze() noexcept {
    const std::lock_guard lock(mutex_);
    const auto leak = [](auto&... handles) { (static_cast<void>(handles.release()), ...); };
    leak(endpoint_, queue_, peer_table_, domain_, fabric_);
    return info_->domain_attr->data_progress == FI_PROGRESS_MANUAL;
}

Result<bool> Endpoint::post(Piece& piece, Direction direction, fi_addr_t peer) {
    const fi_msg_rma message{.msg_iov = &piece.local,
                             .desc = &piece.descriptor,
                             .iov_count = 1,
                             .addr = peer,
                             .rma_iov = &piece.remote,
                             .rma_iov_count = 1,
                             .context = &piece.scratch,
                             .data = 0};
    const std::lock_guard lock(mutex_);
    const ssize_t status = direction == Direction::to_client
                               ? fi_writemsg(endpoint_.get(), &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                               : fi_readmsg(endpoint_.get(), &message, FI_COMPLETION);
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
        const char* more =
            fi_cq_strerror(queue_.get(), entry.prov_errno, entry.err_data, buffer.data(), buffer.size());
        if (more != nullptr && detail != more) detail.append(", ").append(more);
    }
    return piece_failure(number, detail);
}

void Endpoint::poll(std::vector<PieceResult>& results) {
    std::array<fi_cq_entry, 64> entries;
    const std::lock_guard lock(mutex_);
    for (;;) {
        const ssize_t count = fi_cq_read(queue_.get(), entries.data(), entries.size());
        if (count > 0) {
            for (const fi_cq_entry& entry : std::span(entries).first(count)) {
                results.push_back({entry.op_context, std::nullopt});
            }
        } else if (fi_cq_err_entry entry{};
                   count == -FI_EAVAIL && fi_cq_readerr(queue_.get(), &entry, 0) > 0) {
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
        fid* queue = &queue_->fid;
        const int status = fi_trywait(fabric_.get(), &queue, 1);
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
