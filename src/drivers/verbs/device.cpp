#include "drivers/verbs/device.hpp"

#include "base/distance.hpp"
#include "base/failure.hpp"
#include "base/log.hpp"
#include "gpu/gpu.hpp"
#include "memory/huge_pages.hpp"

#include <endian.h>

#include <fstream>
#include <map>

namespace belay::detail::verbs {

namespace {

constexpr std::size_t descriptors_for_listing = 4;
constexpr std::size_t most_idle_windows = 4096;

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

    // Broadcom's driver advertises windows that its library cannot make, so one is tried.
    constexpr unsigned type_2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    if ((attributes_.device_cap_flags & type_2) == 0 || is_mana()) return;
    Window trial = take_window();
    has_windows_ = trial != nullptr;
    keep_window(std::move(trial));
}

// Its library accepts any inline size and then ignores the flag, and makes windows that it cannot bind. Older
// drivers leave the vendor out.
bool Device::is_mana() const noexcept {
    constexpr std::uint32_t microsoft = 0x1414;
    return attributes_.vendor_id == microsoft || name_.starts_with("mana");
}

bool Device::is_soft_roce() const noexcept {
    constexpr std::uint32_t soft_roce_vendor = 0xffffff;
    return attributes_.vendor_id == soft_roce_vendor;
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

// This reads the kernel's figure, because the codes for widths and speeds grow with every generation.
double Device::gigabits_per_second(unsigned port) const {
    std::ifstream file(fmt::format("{}/ports/{}/rate", context()->device->ibdev_path, port));
    file.imbue(std::locale::classic());
    double rate = 0;
    file >> rate;
    return rate;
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
    if (!can_register(memory.size)) {
        raise(Errc::unsupported, "{} cannot register {} bytes, as its limit is {}", name_, memory.size,
              attributes_.max_mr_size);
    }
    if ((access & IBV_ACCESS_REMOTE_WRITE) != 0) access |= IBV_ACCESS_LOCAL_WRITE;
    MemoryRegion region(ibv_reg_mr(domain(), opaque_pointer(memory.start), memory.size, access));
    if (region) return region;
    const int number = errno;
    pinning_failure(fmt::format("{} cannot register {} bytes", name_, memory.size), number).raise();
}

MemoryRegion Device::register_part(Region& region, MemoryRange part, unsigned access) const {
    Gpu* const gpu = region.gpu();
    if (gpu == nullptr) return register_memory(part, access);
    check_not_refused(region);
    if ((access & IBV_ACCESS_REMOTE_WRITE) != 0) access |= IBV_ACCESS_LOCAL_WRITE;
    MemoryRegion registration;
    errno = 0;
    if (const auto [file, offset] = gpu->dma_buf(part); file) {
        registration.reset(ibv_reg_dmabuf_mr(domain(), offset, part.size, number_of(part.start), file.get(),
                                             static_cast<int>(access)));
    }
    const bool shortage = errno == ENOMEM || errno == EMFILE || errno == ENFILE;
    // With nvidia-peermem, the kernel takes a GPU's addresses like any others.
    if (!registration)
        registration.reset(ibv_reg_mr(domain(), opaque_pointer(part.start), part.size, access));
    if (registration) return registration;

    const bool may_pass = shortage || errno == ENOMEM;
    const Error error = failure(Errc::unsupported,
                                "{} cannot register GPU memory, as a dma-buf or through nvidia-peermem: {}",
                                name_, std::system_category().message(errno));
    log(LogLevel::warning, "GPU memory is staged through the host: {}", cause_of(error));
    if (!may_pass) region.attach(std::make_unique<Refusal>(shared_from_this(), error));
    error.raise();
}

void Device::check_not_refused(const Region& region) const {
    if (const Registration* refusal = region.find(&refusals_))
        static_cast<const Refusal*>(refusal)->error.raise();
}

ibv_mr* Device::register_region(Region& region, Use use) {
    unsigned access = use.remote_access | (use.relaxed ? unsigned{IBV_ACCESS_RELAXED_ORDERING} : 0);
    if (use.remote_access == 0 && region.writable())
        access |= IBV_ACCESS_LOCAL_WRITE | (can_bind_windows_to(region) ? unsigned{IBV_ACCESS_MW_BIND} : 0);
    struct Owned {
        std::shared_ptr<Device> device;
        MemoryRegion memory;
    };
    const auto owned =
        std::make_shared<Owned>(Owned{shared_from_this(), register_part(region, region.range(), access)});
    region.attach(
        std::make_unique<Whole>(domain_for(use), std::shared_ptr<ibv_mr>(owned, owned->memory.get())));
    return owned->memory.get();
}

SlowStep Device::slow_registration(Region& region, Use use) {
    const std::size_t size = region.range().size;
    if (!is_slow_to_register(region, size) || !can_register(size) ||
        region.find(domain_for(use)) != nullptr || region.find(&refusals_) != nullptr)
        return {};
    return {[device = shared_from_this(), &region, use] {
                fault_in_huge_pages(region, region.range());
                device->registration_of(region, use);
            },
            domain_for(use)};
}

std::shared_ptr<ibv_mr> Device::share_registration(const Region& region, Use use) const noexcept {
    const Registration* known = region.find(domain_for(use));
    return known != nullptr ? static_cast<const Whole*>(known)->memory : nullptr;
}

unsigned Device::distance_to(Region& region) const {
    if (const Registration* known = region.find(&distances_))
        return static_cast<const Distance*>(known)->value;
    const std::string own = fmt::format("{}/device", context()->device->ibdev_path);
    const unsigned distance = region.gpu() != nullptr
                                  ? distance_between_devices(own, region.gpu()->sysfs_path())
                                  : distance_to_page(own, opaque_pointer(region.range().start));
    region.attach(std::make_unique<Distance>(shared_from_this(), distance));
    return distance;
}

// The one that has waited longest goes first, so that its 256 keys take long to come round again.
Window Device::take_window() {
    std::unique_lock lock(mutex_);
    if (idle_windows_.empty()) {
        lock.unlock();
        return Window(ibv_alloc_mw(domain(), IBV_MW_TYPE_2));
    }
    Window window = std::move(idle_windows_.front());
    idle_windows_.pop_front();
    return window;
}

void Device::keep_window(Window window) noexcept {
    const std::lock_guard lock(mutex_);
    if (window && idle_windows_.size() < most_idle_windows) idle_windows_.push_back(std::move(window));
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
