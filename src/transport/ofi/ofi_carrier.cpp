#include "transport/ofi/ofi_carrier.hpp"

#include <rdma/fi_atomic.h>

#include <algorithm>

namespace belay::detail::ofi {

namespace {

// The most that rxm sends eagerly. A larger send never completes if its peer dies.
constexpr std::size_t usual_packet_size = 16 * kibibyte;
// This is one of EFA's own packets. A peer that died between two would keep a shared receive for ever.
constexpr std::size_t efa_packet_size = 8 * kibibyte;

// In a CarrierKey, the byte after the RemoteKey is 1 if the key allows only reads.
constexpr std::size_t read_only_flag = sizeof(RemoteKey);

CarrierTraits traits_of(const Provider& provider) {
    const fi_info& info = *provider.info();
    CarrierTraits traits{
        .library = fmt::format("libfabric {}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version())),
        .lanes = std::string(provider.name()),
        .devices = {}};
    traits.rail.max_request_bytes = std::min(traits.rail.max_request_bytes, info.ep_attr->max_msg_size);
    if ((info.tx_attr->msg_order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW)) != 0 &&
        info.ep_attr->max_order_waw_size >= traits.rail.max_request_bytes)
        traits.rail.order = RailTraits::Order::writes;
    traits.over_socket = provider.is_plain_tcp();
    if (!provider.in_hardware()) return traits;
    traits.devices = {info.domain_attr->name};
    traits.needs_nudges = !provider.is_efa() && !provider.is_slingshot();
    traits.atomic_domain = atomic_domain_named("ofi " + traits.devices.front());
    return traits;
}

struct Window final : OpenWindow {
    bool close() noexcept override { return try_close(handle); }
    Handle<fid_mr> handle;
};

struct Key final : detail::RemoteKey {
    Key(std::uint64_t address, bool has_atomics, ofi::RemoteKey remote) noexcept
        : detail::RemoteKey(address, has_atomics), remote(remote) {}
    ofi::RemoteKey remote;
};

}  // namespace

std::size_t packet_size_of(const Provider& provider) {
    if (provider.is_efa()) return efa_packet_size;
    return std::min(provider.is_plain_tcp() ? Staging::socket_packet_size : usual_packet_size,
                    provider.info()->ep_attr->max_msg_size);
}

Error lost_peer(ssize_t status) { return fabric_failure("reach the peer", status).with(Errc::peer_lost); }

OfiCarrier::OfiCarrier(std::shared_ptr<Domain> domain)
    : Carrier(traits_of(domain->provider()), packet_size_of(domain->provider())),
      domain_(std::move(domain)) {}

Handle<fid_mr> OfiCarrier::use(Endpoint& endpoint, Bytes slots) {
    endpoint_ = &endpoint;
    if (endpoint.reaches_gpus()) traits_.rail.gpu_path = RailTraits::GpuPath::nic;
    std::size_t count = 0;
    traits_.has_atomics = domain_->provider().offers_atomics() &&
                          fi_fetch_atomicvalid(endpoint.get(), FI_UINT64, FI_SUM, &count) == 0 &&
                          fi_compare_atomicvalid(endpoint.get(), FI_UINT64, FI_CSWAP, &count) == 0;
    if (!domain_->provider().needs(FI_MR_LOCAL)) return nullptr;
    Handle<fid_mr> handle =
        domain_->register_memory(slots, FI_SEND | FI_RECV | FI_READ | FI_WRITE, endpoint.get());
    staging_descriptor_ = fi_mr_desc(handle.get());
    return handle;
}

// ---- Keys

std::unique_ptr<OpenWindow> OfiCarrier::open_window(MemoryRange memory, const Gpu* gpu, Access access) {
    if (!domain_->provider().can_close_in_mid_read())
        raise(Errc::unsupported, "tcp;ofi_rxm of libfabric 1.17 crashes when a read is cut short");
    if (!native_reads_ || (access != Access::read && !native_writes_)) {
        raise(Errc::unsupported, "libfabric emulates {} on this device, and could not be stopped half-way",
              native_reads_ ? "writes" : "reads and writes");
    }
    auto window = std::make_unique<Window>();
    window->handle = domain_->register_memory(memory, remote_access(access), endpoint_->get(), gpu);
    window->key.address = number_of(memory.start);
    const RemoteKey key = domain_->remote_key(*window->handle, memory);
    std::memcpy(window->key.bytes.data(), &key, sizeof key);
    window->key.size = sizeof key;
    if (access == Access::read && domain_->provider().is_efa()) {
        window->key.bytes[read_only_flag] = std::byte{1};
        ++window->key.size;
    }
    return window;
}

// The owner may have a device that does more than ours, and counts on its device to serve us.
std::unique_ptr<detail::RemoteKey> OfiCarrier::import_key(const CarrierKey& key) {
    const bool is_read_only = key.size > read_only_flag && key.bytes[read_only_flag] == std::byte{1};
    if (!domain_->provider().can_close_in_mid_read() || !native_reads_ || (!is_read_only && !native_writes_))
        return nullptr;
    return std::make_unique<Key>(key.address, traits_.has_atomics,
                                 load_unaligned<RemoteKey>(key.bytes.data()));
}

// ---- Posting

ssize_t OfiCarrier::post_send(Pending& pending, std::size_t slot, std::size_t size) noexcept {
    return fi_send(endpoint_->get(), staging().send_slot(slot).data(), size, staging_descriptor_, peer_,
                   &pending.as(Pending::send, slot));
}

ssize_t OfiCarrier::post_request(Pending& pending, std::size_t index, const RailRequest& request) {
    const RemoteKey& key = static_cast<const Key*>(request.key)->remote;
    const auto [local, offset, size] = request.extents.front();
    pending.as(Pending::request, index).remote = {key.base + offset, size, key.key};
    pending.local = {opaque_pointer(local), size};
    if (is_atomic(request.verb)) return post_atomic(request.verb, pending);
    pending.descriptor = descriptor_for(pending, request);
    const ssize_t status = endpoint_->post(pending, request.verb == Verb::write, peer_);
    if (status != 0) pending.registration.reset();
    return status;
}

void* OfiCarrier::descriptor_for(Pending& pending, const RailRequest& request) {
    void* const shared = domain_->descriptor_of(*request.region);
    if (shared != nullptr || !domain_->needs_registration(*request.region)) return shared;
    const Extent& extent = request.extents.front();
    pending.registration =
        domain_->register_memory({extent.local, extent.size}, request.verb == Verb::read ? FI_READ : FI_WRITE,
                                 endpoint_->get(), request.region->gpu());
    return fi_mr_desc(pending.registration.get());
}

ssize_t OfiCarrier::post_atomic(Verb verb, Pending& pending) noexcept {
    Staging::Words& words = staging().words(pending.index);
    void* descriptor = staging_descriptor_;
    if (verb == Verb::fetch_add) {
        return fi_fetch_atomic(endpoint_->get(), &words.operand, 1, descriptor, &words.previous, descriptor,
                               peer_, pending.remote.addr, pending.remote.key, FI_UINT64, FI_SUM, &pending);
    }
    return fi_compare_atomic(endpoint_->get(), &words.desired, 1, descriptor, &words.operand, descriptor,
                             &words.previous, descriptor, peer_, pending.remote.addr, pending.remote.key,
                             FI_UINT64, FI_CSWAP, &pending);
}

}  // namespace belay::detail::ofi
