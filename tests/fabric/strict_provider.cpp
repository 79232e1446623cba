// The module's calls to fi_getinfo and fi_fabric come here. Every other call goes through a table of
// functions in an object that those lead to, and each such table is replaced by a copy with our own in it.
#include "fabric/strict_provider.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>

namespace belay::fabric::test {
namespace {

constexpr int strict_mr_mode =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
constexpr std::size_t socket_address_size = 16;

struct StrictRegion {
    std::uintptr_t begin, end;
    std::uint64_t access, key;
    void* descriptor;
    fid* endpoint = nullptr;
    bool enabled = false;

    bool allows(std::uint64_t wanted, std::uintptr_t first, std::size_t size) const {
        return enabled && (access & wanted) != 0 && first >= begin && first + size <= end;
    }
};

struct StrictState {
    bool active = false, jammed = false, regions_jammed = false;
    std::map<fid*, StrictRegion> regions;
    std::set<std::string> inserted;
    std::size_t posts = 0, max_regions = SIZE_MAX;
    std::uint64_t next_key = 0x1000;
    std::uintptr_t unpinnable_begin = 0, unpinnable_end = 0;
};

std::recursive_mutex strict_mutex;
StrictState strict;

// The provider's own tables.
fi_ops_fabric real_fabric;
fi_ops_domain real_domain;
fi_ops_mr real_registration;
fi_ops_av real_peers;
fi_ops_rma real_rma;
fi_ops real_region, real_endpoint;

// Points `table` at a changed copy, once for each `Change`.
template <class Table, class Change>
void replace_table(Table*& table, Table& real, Change change) {
    static Table changed = [&] {
        Table copy = real = *table;
        change(copy);
        return copy;
    }();
    table = &changed;
}

template <class Function>
Function* in_libfabric(const char* name) {
    if (void* const of_a_profile = dlsym(RTLD_NEXT, name)) return reinterpret_cast<Function*>(of_a_profile);
    static void* const library = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<Function*>(dlsym(library, name));
}

bool is_strict(const fi_fabric_attr* fabric) {
    const std::lock_guard lock(strict_mutex);
    return strict.active && fabric->prov_name != nullptr &&
           std::string(fabric->prov_name) == StrictProvider::name;
}

// Shows the real provider a description without our demands.
template <class Call>
int with_real_modes(const fi_info* info, Call call) {
    fi_info copy = *info;
    fi_domain_attr domain = *info->domain_attr;
    copy.mode &= ~FI_CONTEXT2;
    domain.mr_mode = 0;
    copy.domain_attr = &domain;
    return call(&copy);
}

template <class Predicate>
const StrictRegion* find_region(Predicate matches) {
    const auto found =
        std::ranges::find_if(strict.regions, [&](auto& entry) { return matches(entry.second); });
    return found == strict.regions.end() ? nullptr : &found->second;
}

template <bool Writes>
ssize_t strict_post(fid_ep* endpoint, const fi_msg_rma* message, std::uint64_t flags) {
    std::unique_lock lock(strict_mutex);
    const iovec local = *message->msg_iov;
    fi_rma_iov remote = *message->rma_iov;
    EXPECT_LE(local.iov_len, StrictProvider::max_message_size);
    EXPECT_TRUE(!Writes || (flags & FI_DELIVERY_COMPLETE) != 0);
    EXPECT_TRUE(find_region([&](const StrictRegion& region) {
        return region.descriptor == *message->desc && region.endpoint == &endpoint->fid &&
               region.allows(Writes ? FI_WRITE : FI_READ, reinterpret_cast<std::uintptr_t>(local.iov_base),
                             local.iov_len);
    })) << "the descriptor does not cover the local memory";
    std::memset(message->context, 0xff, sizeof(fi_context2));

    std::string name(socket_address_size, '\0');
    std::size_t size = name.size();
    fi_getname(&endpoint->fid, name.data(), &size);
    if (!strict.inserted.contains(name)) return -FI_EHOSTUNREACH;
    const StrictRegion* target = find_region([&](const StrictRegion& region) {
        return region.key == remote.key &&
               region.allows(Writes ? FI_REMOTE_WRITE : FI_REMOTE_READ, remote.addr, remote.len);
    });
    if (target == nullptr) return -FI_EACCES;
    if (strict.jammed) return ++strict.posts, 0;

    remote.addr -= target->begin;
    fi_msg_rma by_offset = *message;
    by_offset.rma_iov = &remote;
    const ssize_t status = (Writes ? real_rma.writemsg : real_rma.readmsg)(endpoint, &by_offset, flags);
    if (status == 0) ++strict.posts;
    return status;
}

// Jammed registrations do not hold their endpoint open, so that a test sees the one refusal alone.
int strict_close_endpoint(fid* endpoint) {
    const std::lock_guard lock(strict_mutex);
    const bool bound = !strict.regions_jammed &&
                       find_region([&](const StrictRegion& region) { return region.endpoint == endpoint; });
    return bound || strict.jammed ? -FI_EBUSY : real_endpoint.close(endpoint);
}

void make_region_strict(fi_ops& table) {
    table.bind = [](fid* region, fid* endpoint, std::uint64_t) {
        const std::lock_guard lock(strict_mutex);
        strict.regions.at(region).endpoint = endpoint;
        return 0;
    };
    table.control = [](fid* region, int command, void*) {
        const std::lock_guard lock(strict_mutex);
        StrictRegion& known = strict.regions.at(region);
        known.enabled = command == FI_ENABLE && known.endpoint != nullptr;
        return known.enabled ? 0 : -FI_EINVAL;
    };
    table.close = [](fid* region) {
        const std::lock_guard lock(strict_mutex);
        if (strict.regions_jammed) return -FI_EBUSY;
        strict.regions.erase(region);
        return real_region.close(region);
    };
}

int strict_register(fid* domain, const void* memory, std::size_t size, std::uint64_t access,
                    std::uint64_t offset, std::uint64_t /*requested_key*/, std::uint64_t flags, fid_mr** made,
                    void* context) {
    const std::lock_guard lock(strict_mutex);
    if (strict.regions.size() >= strict.max_regions) return -FI_ENOMEM;
    const auto begin = reinterpret_cast<std::uintptr_t>(memory);
    const bool device_writes = (access & (FI_READ | FI_REMOTE_WRITE)) != 0;
    if (device_writes && begin < strict.unpinnable_end && begin + size > strict.unpinnable_begin)
        return -EFAULT;
    const std::uint64_t key = strict.next_key++;
    const int status = real_registration.reg(domain, memory, size, access, offset, key, flags, made, context);
    if (status != 0) return status;
    strict.regions.emplace(&(*made)->fid, StrictRegion{begin, begin + size, access, key, fi_mr_desc(*made)});
    replace_table((*made)->fid.ops, real_region, make_region_strict);
    return 0;
}

int strict_insert(fid_av* peers, const void* address, std::size_t count, fi_addr_t* handles,
                  std::uint64_t flags, void* context) {
    const std::lock_guard lock(strict_mutex);
    strict.inserted.emplace(static_cast<const char*>(address), socket_address_size);
    return real_peers.insert(peers, address, count, handles, flags, context);
}

void make_domain_strict(fi_ops_domain& table) {
    table.cq_open = [](fid_domain* domain, fi_cq_attr* attributes, fid_cq** made, void* context) {
        return attributes->wait_obj == FI_WAIT_NONE ? real_domain.cq_open(domain, attributes, made, context)
                                                    : -FI_ENOSYS;
    };
    table.av_open = [](fid_domain* domain, fi_av_attr* attributes, fid_av** made, void* context) {
        if (const int status = real_domain.av_open(domain, attributes, made, context)) return status;
        replace_table((*made)->ops, real_peers, [](fi_ops_av& peers) { peers.insert = strict_insert; });
        return 0;
    };
    table.endpoint = [](fid_domain* domain, fi_info* info, fid_ep** made, void* context) {
        const auto open = [&](fi_info* real) { return real_domain.endpoint(domain, real, made, context); };
        if (const int status = with_real_modes(info, open)) return status;
        replace_table((*made)->fid.ops, real_endpoint,
                      [](fi_ops& any) { any.close = strict_close_endpoint; });
        replace_table((*made)->rma, real_rma, [](fi_ops_rma& rma) {
            rma.writemsg = strict_post<true>;
            rma.readmsg = strict_post<false>;
        });
        return 0;
    };
}

int strict_open_domain(fid_fabric* fabric, fi_info* info, fid_domain** made, void* context) {
    const auto open = [&](fi_info* real) { return real_fabric.domain(fabric, real, made, context); };
    if (const int status = with_real_modes(info, open)) return status;
    replace_table((*made)->ops, real_domain, make_domain_strict);
    replace_table((*made)->mr, real_registration, [](fi_ops_mr& table) { table.reg = strict_register; });
    return 0;
}

}  // namespace

extern "C" int fi_getinfo(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
                          const fi_info* hints, fi_info** info) {
    const int status =
        in_libfabric<decltype(::fi_getinfo)>("fi_getinfo")(version, node, service, flags, hints, info);
    if (status != 0 || !is_strict((*info)->fabric_attr)) return status;
    EXPECT_NE(hints->mode & FI_CONTEXT2, 0U);
    EXPECT_EQ(hints->domain_attr->mr_mode & strict_mr_mode, strict_mr_mode);
    (*info)->mode |= FI_CONTEXT2;
    (*info)->domain_attr->mr_mode = strict_mr_mode;
    (*info)->ep_attr->max_msg_size = StrictProvider::max_message_size;
    return 0;
}

extern "C" int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
    const int status = in_libfabric<decltype(::fi_fabric)>("fi_fabric")(attr, fabric, context);
    if (status != 0 || !is_strict(attr)) return status;
    replace_table((*fabric)->ops, real_fabric,
                  [](fi_ops_fabric& table) { table.domain = strict_open_domain; });
    return 0;
}

StrictProvider::StrictProvider() {
    const std::lock_guard lock(strict_mutex);
    strict.active = true;
}

StrictProvider::~StrictProvider() {
    const std::lock_guard lock(strict_mutex);
    EXPECT_EQ(strict.regions.size(), 0U) << "registrations were left behind";
    strict = {};
}

std::size_t StrictProvider::posts() const {
    const std::lock_guard lock(strict_mutex);
    return strict.posts;
}

std::size_t StrictProvider::regions() const {
    const std::lock_guard lock(strict_mutex);
    return strict.regions.size();
}

std::uint64_t StrictProvider::newest_key() const {
    const std::lock_guard lock(strict_mutex);
    return strict.next_key - 1;
}

void StrictProvider::jam_regions(bool jammed) {
    const std::lock_guard lock(strict_mutex);
    strict.regions_jammed = jammed;
}

void StrictProvider::limit_regions(std::size_t most) {
    const std::lock_guard lock(strict_mutex);
    strict.max_regions = most;
}

void StrictProvider::refuse_to_pin(std::span<const std::byte> memory) {
    const std::lock_guard lock(strict_mutex);
    strict.unpinnable_begin = reinterpret_cast<std::uintptr_t>(memory.data());
    strict.unpinnable_end = strict.unpinnable_begin + memory.size();
}

void StrictProvider::jam() {
    const std::lock_guard lock(strict_mutex);
    strict.jammed = true;
}

}  // namespace belay::fabric::test
