#include "drivers/verbs/device.hpp"

#include "base/failure.hpp"

#include <endian.h>

#include <map>

namespace belay::detail::verbs {

namespace {

constexpr std::size_t descriptors_for_listing = 4;

struct OpenDevices {
    std::mutex mutex;
    std::map<std::string, std::weak_ptr<Device>> by_name;
};

Context open_context(ibv_device* entry) {
    Context context(ibv_open_device(entry));
    if (!context) device_failure(ibv_get_device_name(entry), "be opened").raise();
    return context;
}

}  // namespace

Error device_failure(std::string_view device, std::string_view action, int number) {
    const std::string text = fmt::format("{} cannot {}", device, action);
    // Queues are pinned too, so the locked-memory limit can fail any verb.
    return number == ENOMEM || number == EPERM ? pinning_failure(text, number)
                                               : system_failure(Errc::device_error, text, number);
}

DeviceList::DeviceList() {
    // Without spare descriptors, libibverbs finds no device, and may not look for its drivers ever again.
    require_spare_descriptors(descriptors_for_listing, "cannot look for RDMA devices");
    list_.reset(ibv_get_device_list(&count_));
    if (!list_) count_ = 0;
}

std::shared_ptr<Device> Device::open(ibv_device* entry) {
    auto& open = process_wide<OpenDevices>();
    const std::lock_guard lock(open.mutex);
    std::weak_ptr<Device>& known = open.by_name[ibv_get_device_name(entry)];
    std::shared_ptr<Device> device = known.lock();
    if (!device || device->events().device_failed()) known = device = std::make_shared<Device>(entry);
    return device;
}

std::vector<std::shared_ptr<Device>> Device::open_all() {
    std::vector<std::shared_ptr<Device>> devices;
    std::string obstacle = "there is no RDMA device";
    for (ibv_device* entry : DeviceList()) {
        if (entry->transport_type != IBV_TRANSPORT_IB) {
            obstacle = fmt::format("{} is neither InfiniBand nor RoCE", ibv_get_device_name(entry));
            continue;
        }
        try {
            devices.push_back(open(entry));
        } catch (const Exception& exception) {
            // A shortage passes, but a list that lacks this device would be kept.
            if (exception.error().code() == Errc::out_of_memory) throw;
            obstacle = cause_of(exception.error());
        }
    }
    if (devices.empty()) Error(Errc::unsupported, obstacle).raise();
    return devices;
}

Device::Device(ibv_device* device)
    : name_(ibv_get_device_name(device)), context_(open_context(device)), events_(context()) {
    if (const int status = ibv_query_device(context(), &attributes_))
        device_failure(name_, "be queried", status).raise();
    domain_.reset(ibv_alloc_pd(context()));
    if (!domain_) device_failure(name_, "make a protection domain").raise();
}

bool Device::has_windows() const noexcept {
    return (attributes_.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) !=
           0;
}

bool Device::retries_for_ever(unsigned retry_count) const noexcept {
    constexpr std::uint32_t soft_roce_vendor = 0xffffff;
    return retry_count == 7 && attributes_.vendor_id == soft_roce_vendor;
}

// Some devices scatter a read over fewer entries than they gather a write from.
std::size_t Device::max_scatter_entries() const noexcept {
    const int for_reads = attributes_.max_sge_rd > 0 ? attributes_.max_sge_rd : attributes_.max_sge;
    return static_cast<std::size_t>(std::min(attributes_.max_sge, for_reads));
}

unsigned Device::max_outstanding_reads() const noexcept {
    return static_cast<unsigned>(std::min(attributes_.max_qp_rd_atom, attributes_.max_qp_init_rd_atom));
}

ibv_port_attr Device::query_port(unsigned port) const {
    ibv_port_attr attributes{};
    if (const int status = ibv_query_port(context(), static_cast<std::uint8_t>(port), &attributes))
        device_failure(name_, fmt::format("query port {}", port), status).raise();
    return attributes;
}

std::vector<ibv_gid_entry> Device::gids() const {
    std::size_t table_size = 0;
    for (unsigned port = 1; port <= attributes_.phys_port_cnt; ++port)
        table_size += static_cast<std::size_t>(query_port(port).gid_tbl_len);
    std::vector<ibv_gid_entry> gids(table_size);
    const ssize_t count = ibv_query_gid_table(context(), gids.data(), gids.size(), 0);
    gids.resize(static_cast<std::size_t>(std::max<ssize_t>(0, count)));
    return gids;
}

std::uint16_t Device::partition_key(unsigned port, unsigned index) const noexcept {
    std::uint16_t key = 0;
    ibv_query_pkey(context(), static_cast<std::uint8_t>(port), static_cast<int>(index), &key);
    return be16toh(key);
}

std::vector<std::uint16_t> Device::partition_keys(unsigned port) const {
    std::vector<std::uint16_t> keys(query_port(port).pkey_tbl_len);
    for (unsigned index = 0; std::uint16_t& key : keys) key = partition_key(port, index++);
    return keys;
}

MemoryRegion Device::register_memory(MemoryRange memory, unsigned access) const {
    MemoryRegion region(ibv_reg_mr(domain(), opaque_pointer(memory.start), memory.size, access));
    if (region) return region;
    const int number = errno;
    pinning_failure(fmt::format("{} cannot register {} bytes", name_, memory.size), number).raise();
}

ibv_mr* Device::register_region(Region& region) {
    // Linux pins pages for writing if a window may be bound to them, which fails on write-protected ones.
    const unsigned for_windows = has_windows() ? unsigned{IBV_ACCESS_MW_BIND} : 0;
    const unsigned access = region.writable() ? unsigned{IBV_ACCESS_LOCAL_WRITE} | for_windows : 0;
    auto local = std::make_unique<Local>(shared_from_this(), register_memory(region.range(), access));
    return static_cast<Local&>(region.attach(std::move(local))).memory.get();
}

void Device::quarantine(std::uint32_t key) {
    const std::lock_guard lock(mutex_);
    quarantined_.insert(key);
}

void Device::lift_quarantine(std::uint32_t key) noexcept {
    const std::lock_guard lock(mutex_);
    quarantined_.erase(quarantined_.find(key));
}

bool Device::quarantined(std::uint32_t key) {
    const std::lock_guard lock(mutex_);
    return quarantined_.contains(key);
}

}  // namespace belay::detail::verbs
