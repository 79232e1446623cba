// The functions of a fabric, a domain, and their registrations and queues.
#include "profiles/ofi/device.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace belay::test::profile {

namespace {

// ---- Registrations

// Once this returns, the device refuses the key: prov/cxi/src/cxip_mr.c invalidates it, and
// prov/efa/src/rdm/efa_rdm_mr.c deregisters.
int close_region(fid* handle) {
    const auto& region = as<Region>(handle);
    const std::lock_guard lock(region.domain->mutex);
    region.domain->place_writes();
    std::erase_if(region.domain->regions, [&](const auto& entry) { return entry.second == &region; });
    return destroy<Region>(handle);
}

// prov/cxi/src/cxip_mr.c: a key works only once it is bound to an endpoint, and then enabled.
void fill_region(fi_ops& any) {
    any.close = close_region;
    any.bind = [](fid* handle, fid* endpoint, std::uint64_t) {
        auto& region = as<Region>(handle);
        const std::lock_guard lock(region.domain->mutex);
        region.bound = &as<Endpoint>(endpoint);
        return 0;
    };
    any.control = [](fid* handle, int command, void*) {
        auto& region = as<Region>(handle);
        const std::lock_guard lock(region.domain->mutex);
        region.enabled = command == FI_ENABLE && region.bound != nullptr;
        return region.enabled ? 0 : -FI_EINVAL;
    };
}

std::uint64_t next_key(Domain& domain, const void* memory) {
    if (domain.caches_keys) return cached_key_bit | reinterpret_cast<std::uintptr_t>(memory);
    if (!domain.reuses_keys) return ++domain.last_key;
    // man/fi_cxi.7.md: a stale key of an optimized registration can match a new one.
    std::uint64_t lowest = 1;
    while (domain.regions.contains(lowest)) ++lowest;
    return lowest;
}

int register_memory(fid* handle, const void* memory, std::size_t size, std::uint64_t access,
                    std::uint64_t /*offset*/, std::uint64_t /*key*/, std::uint64_t /*flags*/, fid_mr** made,
                    void* /*context*/) {
    auto& domain = as<Domain>(handle);
    const std::lock_guard lock(domain.mutex);
    auto* region = new Region{{}, &domain, {static_cast<char*>(const_cast<void*>(memory)), size}, access};
    region->fid.ops = table<fi_ops>([](fi_ops& any) { fill_region(any); });
    region->mem_desc = region;
    region->key = next_key(domain, memory);
    domain.regions.emplace(region->key, region);
    *made = region;
    return 0;
}

int register_gpu_memory(fid* handle, const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** made) {
    if (attributes->iface != FI_HMEM_CUDA || attributes->iov_count != 1) return -FI_EINVAL;
    const auto [start, size] = *attributes->mr_iov;
    register_memory(handle, start, size, attributes->access, 0, 0, flags, made, nullptr);
    const std::lock_guard lock(as<Domain>(handle).mutex);
    as<Region>(*made).bytes = static_cast<char*>(find_gpu_bytes()(start));
    return 0;
}

// ---- Address vectors

int open_addresses(fid_domain* domain, fi_av_attr* /*attributes*/, fid_av** made, void* /*context*/) {
    fid_av& addresses = *(*made = new AddressVector{{}, &as<Domain>(domain), {}});
    addresses.fid = {FI_CLASS_AV, nullptr,
                     table<fi_ops>([](fi_ops& any) { any.close = destroy<AddressVector>; })};
    addresses.ops = table<fi_ops_av>([](fi_ops_av& peers) {
        peers.insert = [](fid_av* handle, const void* name, std::size_t, fi_addr_t* index, std::uint64_t,
                          void*) {
            auto& vector = as<AddressVector>(handle);
            const std::lock_guard lock(vector.domain->mutex);
            *index = vector.addresses.size();
            std::memcpy(vector.addresses.emplace_back().data(), name, sizeof(Address));
            return 1;
        };
        peers.remove = [](fid_av* handle, fi_addr_t* index, std::size_t, std::uint64_t) {
            auto& vector = as<AddressVector>(handle);
            const std::lock_guard lock(vector.domain->mutex);
            vector.addresses.at(*index) = {};
            return 0;
        };
    });
    return 0;
}

// ---- Completion queues

// Neither provider keeps an order that was not asked for: prov/efa/src/efa_user_info.c, and man/fi_cxi.7.md.
ssize_t read_completions(fid_cq* handle, void* entries, std::size_t most) {
    auto& queue = as<CompletionQueue>(handle);
    const std::lock_guard lock(queue.domain->mutex);
    if (queue.endpoint != nullptr) queue.endpoint->on_poll();
    if (!queue.failed.empty()) return -FI_EAVAIL;
    std::ranges::shuffle(queue.done, queue.chance);
    const std::size_t count = std::min(most, queue.done.size());
    const std::size_t size = queue.format == FI_CQ_FORMAT_MSG ? sizeof(fi_cq_msg_entry) : sizeof(fi_cq_entry);
    for (std::size_t index = 0; index < count; ++index, queue.done.pop_front())
        std::memcpy(static_cast<char*>(entries) + (index * size), &queue.done.front(), size);
    return count > 0 ? static_cast<ssize_t>(count) : -FI_EAGAIN;
}

ssize_t read_failure(fid_cq* handle, fi_cq_err_entry* entry, std::uint64_t /*flags*/) {
    auto& queue = as<CompletionQueue>(handle);
    const std::lock_guard lock(queue.domain->mutex);
    if (queue.failed.empty()) return -FI_EAGAIN;
    *entry = queue.failed.front();
    queue.failed.pop_front();
    return 1;
}

// Slingshot's descriptor signals once for each arming: prov/cxi/src/cxip_cq.c. EFA's is given out, but the
// device's channel is not among what it watches: prov/efa/src/rdm/efa_rdm_cq.c.
int try_wait(fid_fabric* /*fabric*/, fid** handles, int /*count*/) {
    auto& queue = as<CompletionQueue>(*handles);
    const std::lock_guard lock(queue.domain->mutex);
    if (!queue.done.empty() || !queue.failed.empty()) return -FI_EAGAIN;
    eventfd_t count = 0;
    eventfd_read(queue.fd, &count);
    queue.armed = queue.domain->model != Model::efa;
    return 0;
}

int open_completions(fid_domain* domain, fi_cq_attr* attributes, fid_cq** made, void* /*context*/) {
    auto* queue = new CompletionQueue();
    queue->domain = &as<Domain>(domain);
    queue->format = attributes->format;
    if (attributes->wait_obj == FI_WAIT_FD) queue->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    queue->fid.fclass = FI_CLASS_CQ;
    queue->fid.ops = table<fi_ops>([](fi_ops& any) {
        any.close = [](fid* handle) {
            if (const int fd = as<CompletionQueue>(handle).fd; fd >= 0) close(fd);
            return destroy<CompletionQueue>(handle);
        };
        any.control = [](fid* handle, int command, void* fd) {
            if (command != FI_GETWAIT) return -FI_ENOSYS;
            return (*static_cast<int*>(fd) = as<CompletionQueue>(handle).fd) >= 0 ? 0 : -FI_ENODATA;
        };
    });
    queue->ops = table<fi_ops_cq>([](fi_ops_cq& reading) {
        reading.read = read_completions;
        reading.readerr = read_failure;
        reading.strerror = [](fid_cq*, int, const void*, char*, std::size_t) { return "the device refused"; };
    });
    *made = queue;
    return 0;
}

// ---- Event queues

int open_events(fid_fabric* /*fabric*/, fi_eq_attr* /*attributes*/, fid_eq** made, void* /*context*/) {
    fid_eq& events = *(*made = new EventQueue());
    events.fid = {FI_CLASS_EQ, nullptr, table<fi_ops>([](fi_ops& any) { any.close = destroy<EventQueue>; })};
    events.ops = table<fi_ops_eq>([](fi_ops_eq& reading) {
        reading.read = [](fid_eq* handle, std::uint32_t*, void*, std::size_t, std::uint64_t) -> ssize_t {
            return as<EventQueue>(handle).errors > 0 ? -FI_EAVAIL : -FI_EAGAIN;
        };
        reading.readerr = [](fid_eq* handle, fi_eq_err_entry* entry, std::uint64_t) -> ssize_t {
            --as<EventQueue>(handle).errors;
            entry->err = FI_EINVAL;
            return sizeof *entry;
        };
    });
    return 0;
}

// ---- Domains

// prov/cxi/include/fi_cxi_ext.h has the numbers of FI_OPT_CXI_SET_OPTIMIZED_MRS and
// FI_OPT_CXI_SET_PROV_KEY_CACHE.
int control_domain(fid* handle, int command, void* value) {
    auto& domain = as<Domain>(handle);
    const int position = command + (0xccc << 16);
    if (domain.model != Model::cxi || (position != 5 && position != 7)) return -FI_EINVAL;
    (position == 5 ? domain.reuses_keys : domain.caches_keys) = *static_cast<bool*>(value);
    return 0;
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** made, void* /*context*/) {
    auto* domain = new Domain();
    domain->model = as<Fabric>(fabric).model;
    domain->needs_descriptors = (info->domain_attr->mr_mode & FI_MR_LOCAL) != 0;
    // prov/cxi/src/cxip_info.c has both on by default.
    domain->caches_keys = domain->reuses_keys = domain->model == Model::cxi;
    domain->fid.ops = table<fi_ops>([](fi_ops& any) {
        any.close = destroy<Domain>;
        any.control = control_domain;
    });
    domain->ops = table<fi_ops_domain>([](fi_ops_domain& opening) {
        opening.av_open = open_addresses;
        opening.cq_open = open_completions;
        opening.endpoint = open_endpoint;
    });
    domain->mr = table<fi_ops_mr>([](fi_ops_mr& memory) {
        memory.reg = register_memory;
        memory.regattr = register_gpu_memory;
    });
    *made = domain;
    return 0;
}

}  // namespace

void CompletionQueue::add(const fi_cq_err_entry& entry) {
    (entry.err == 0 ? done : failed).push_back(entry);
    if (std::exchange(armed, false)) eventfd_write(fd, 1);
}

int open_fabric(Model model, fid_fabric** made) {
    fid_fabric& fabric = *(*made = new Fabric{{}, model});
    fabric.fid.ops = table<fi_ops>([](fi_ops& any) { any.close = destroy<Fabric>; });
    fabric.ops = table<fi_ops_fabric>([](fi_ops_fabric& opening) {
        opening.domain = open_domain;
        opening.eq_open = open_events;
        opening.trywait = try_wait;
    });
    return 0;
}

}  // namespace belay::test::profile
