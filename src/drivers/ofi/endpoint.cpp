#include "drivers/ofi/endpoint.hpp"

#include "base/signals.hpp"
#include "runtime/background.hpp"

#include <rdma/fi_cm.h>
#include <sys/socket.h>

#include <cstring>
#include <optional>

namespace belay::detail::ofi {

namespace {

// These are from fi_ext.h of libfabric 1.18. A module that is built with 1.17 may run with a newer one.
constexpr int first_efa_option = -(0xefa << 16);
constexpr int efa_emulated_read = first_efa_option + 1, efa_emulated_write = first_efa_option + 2;

}  // namespace

Endpoint::Endpoint(const Domain& domain, const Settings& settings)
    : domain_(domain), address_(4 * FI_NAME_MAX) {
    // Opening an EFA endpoint opens one of shm, which installs signal handlers.
    std::optional<KeepSignalHandlers> handlers;
    if (domain.provider().in_hardware()) handlers.emplace();

    open_queue(settings);
    fi_av_attr table{};
    table.type = FI_AV_TABLE;
    table.count = settings.expected_peers;
    addresses_ = open<fid_av>("open an address vector",
                              [&](fid_av** made) { return fi_av_open(domain.get(), &table, made, nullptr); });
    endpoint_ = open<fid_ep>("open an endpoint", [&](fid_ep** made) {
        return fi_endpoint(domain.get(), domain.provider().info(), made, nullptr);
    });
#if FI_VERSION_GE(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), FI_VERSION(1, 21))
    // This keeps EFA from passing a local peer to shm. Providers without the option have no such path.
    const bool permitted = false;
    fi_setopt(&endpoint_->fid, FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &permitted, sizeof permitted);
#endif
    // EFA would otherwise copy such memory with the processor, which could not be stopped half-way.
    const int required = FI_HMEM_P2P_REQUIRED;
    reaches_gpus_ =
        domain.provider().offers_gpu_memory() &&
        (!domain.provider().is_efa() ||
         fi_setopt(&endpoint_->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &required, sizeof required) == 0);
    check(fi_ep_bind(get(), &addresses_->fid, 0), "bind an address vector");
    check(fi_ep_bind(get(), &queue_->fid, FI_TRANSMIT | FI_RECV), "bind a completion queue");
    // EFA aborts the process if it has an error that belongs to no operation, and no event queue to put it
    // in.
    if (domain.provider().is_efa()) {
        fi_eq_attr attributes{};
        events_ = open<fid_eq>("open an event queue", [&](fid_eq** made) {
            return fi_eq_open(domain.fabric(), &attributes, made, nullptr);
        });
        check(fi_ep_bind(get(), &events_->fid, 0), "bind an event queue");
    }
    check(fi_enable(get()), "enable an endpoint");
    device_reads_ = device_performs(efa_emulated_read);
    device_writes_ = device_performs(efa_emulated_write);

    std::size_t size = address_.size();
    check(fi_getname(&endpoint_->fid, address_.data(), &size), "give its address");
    address_.resize(size);
}

void Endpoint::open_queue(const Settings& settings) {
    fi_cq_attr attributes{};
    attributes.size = settings.completion_queue_size;
    attributes.format = FI_CQ_FORMAT_MSG;
    attributes.wait_obj = FI_WAIT_FD;
    queue_ = open<fid_cq>("open a completion queue", [&](fid_cq** made) {
        const bool may_sleep = settings.wants_descriptor && !domain_.provider().needs_polling();
        if (may_sleep && fi_cq_open(domain_.get(), &attributes, made, nullptr) == 0) return 0;
        attributes.wait_obj = FI_WAIT_NONE;
        return fi_cq_open(domain_.get(), &attributes, made, nullptr);
    });
    if (attributes.wait_obj == FI_WAIT_FD && fi_control(&queue_->fid, FI_GETWAIT, &fd_) != 0) fd_ = -1;
}

bool Endpoint::device_performs(int efa_option) const noexcept {
    if (!domain_.provider().is_efa()) return domain_.provider().in_hardware();
    bool emulated = true;
    std::size_t size = sizeof emulated;
    return fi_getopt(&endpoint_->fid, FI_OPT_ENDPOINT, efa_option, &emulated, &size) == 0 && !emulated;
}

std::optional<Error> Endpoint::take_event() const {
    std::uint32_t kind = 0;
    fi_eq_entry event{};
    if (!events_ || fi_eq_read(events_.get(), &kind, &event, sizeof event, 0) != -FI_EAVAIL)
        return std::nullopt;
    fi_eq_err_entry entry{};
    if (fi_eq_readerr(events_.get(), &entry, 0) <= 0) return std::nullopt;
    return fabric_failure(fmt::format("serve a peer (the provider's error {})", entry.prov_errno), entry.err);
}

bool Endpoint::close(Duration patience) noexcept try {
    if (!domain_.provider().is_efa() || endpoint_.get_deleter().fork_guard.inherited())
        return try_close(endpoint_);
    if (endpoint_) {
        // EFA frees the endpoint whatever the call returns.
        const auto closed = std::make_shared<std::promise<void>>();
        start_thread([closed, endpoint = endpoint_.get()] {
            fi_close(&endpoint->fid);
            closed->set_value();
        });
        leak_handles(endpoint_);
        closing_ = closed->get_future();
    }
    if (closing_.valid() && closing_.wait_for(patience) == std::future_status::ready) closing_ = {};
    return !closing_.valid();
} catch (const Exception&) {
    return false;
}

int Endpoint::try_wait() const noexcept {
    fid* queue = &queue_->fid;
    return fi_trywait(domain_.fabric(), &queue, 1);
}

// libfabric is given no size, and reads as far as the address's own bytes tell it to.
Result<fi_addr_t> Endpoint::insert_address(ConstBytes peer) {
    const std::string_view provider = domain_.provider().name();
    const std::uint32_t format = domain_.provider().info()->addr_format;
    if (format == FI_ADDR_STR) {
        if (peer.empty() || peer.back() != std::byte{0})
            return failure(Errc::invalid_argument, "an address of {} is text that ends in a zero byte",
                           provider);
    } else if (peer.size() != address_.size()) {
        return failure(Errc::invalid_argument,
                       "the address has {} bytes, and those of this {} endpoint have {}", peer.size(),
                       provider, address_.size());
    } else if (is_socket_address(format) &&
               std::memcmp(peer.data(), address_.data(), sizeof(sa_family_t)) != 0) {
        return Error(Errc::invalid_argument, "the address is of another family than this endpoint's");
    }
    fi_addr_t handle = FI_ADDR_NOTAVAIL;
    const std::vector<std::byte> aligned(peer.begin(), peer.end());
    const int inserted = fi_av_insert(addresses_.get(), aligned.data(), 1, &handle, 0, nullptr);
    if (inserted < 0) return fabric_failure("insert an address", inserted);
    if (inserted != 1) return Error(Errc::invalid_argument, "libfabric rejects the address");
    return handle;
}

ssize_t Endpoint::post(WorkRequest& request, bool is_write, fi_addr_t peer) noexcept {
    const fi_msg_rma message{&request.local, &request.descriptor, 1, peer, &request.remote, 1, &request, 0};
    return is_write ? fi_writemsg(get(), &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                    : fi_readmsg(get(), &message, FI_COMPLETION);
}

}  // namespace belay::detail::ofi
