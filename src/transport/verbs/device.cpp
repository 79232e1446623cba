#include "transport/verbs/device.hpp"

#include "base/failure.hpp"

#include <map>

namespace belay::detail::verbs {

namespace {

constexpr std::size_t descriptors_for_listing = 4;

struct OpenDevices {
    std::mutex mutex;
    std::map<std::string, std::weak_ptr<Device>> by_name;
    Birthmark birth;
};

std::shared_ptr<Device> open_once(ibv_device* entry) {
    static auto* const open = new OpenDevices;  // never destroyed: a worker may be a static object too
    const std::lock_guard lock(open->mutex);
    if (std::exchange(open->birth, {}).inherited()) open->by_name.clear();
    std::weak_ptr<Device>& known = open->by_name[ibv_get_device_name(entry)];
    std::shared_ptr<Device> device = known.lock();
    if (!device) known = device = std::make_shared<Device>(entry);
    return device;
}

}  // namespace

Error device_failure(std::string_view device, std::string_view action, int number) {
    return pinning_failure(fmt::format("{} cannot {}", device, action), number);
}

std::vector<std::shared_ptr<Device>> Device::open_all() {
    // Without them, libibverbs finds no device, and may not look for its drivers ever again.
    require_spare_descriptors(descriptors_for_listing, "cannot look for RDMA devices");
    int count = 0;
    const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> list(ibv_get_device_list(&count),
                                                                             ibv_free_device_list);
    std::vector<std::shared_ptr<Device>> devices;
    std::string obstacle = "there is no RDMA device";
    for (ibv_device* entry : std::span(list.get(), list ? static_cast<std::size_t>(count) : 0)) {
        if (entry->transport_type != IBV_TRANSPORT_IB) {
            obstacle = fmt::format("{} is neither InfiniBand nor RoCE", ibv_get_device_name(entry));
            continue;
        }
        try {
            devices.push_back(open_once(entry));
        } catch (const Exception& exception) {
            // A shortage passes, but a list that lacks this device would be kept.
            if (exception.error().code() == Errc::out_of_memory) throw;
            obstacle = cause_of(exception.error());
        }
    }
    if (devices.empty()) Error(Errc::unsupported, obstacle).raise();
    return devices;
}

Device::Device(ibv_device* device) : name_(ibv_get_device_name(device)), context_(ibv_open_device(device)) {
    if (!context_) device_failure(name_, "be opened").raise();
    if (const int status = ibv_query_device(context(), &attributes_)) {
        device_failure(name_, "be queried", status).raise();
    }
    domain_.reset(ibv_alloc_pd(context()));
    if (!domain_) device_failure(name_, "make a protection domain").raise();
}

bool Device::has_windows() const noexcept {
    return (attributes_.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) !=
           0;
}

MemoryRegion Device::register_memory(Bytes memory, unsigned access) const {
    MemoryRegion region(ibv_reg_mr(domain(), memory.data(), memory.size(), access));
    if (region) return region;
    const int number = errno;
    device_failure(name_, fmt::format("register {} bytes", memory.size()), number).raise();
}

ibv_mr* Device::register_region(Region& region) {
    const unsigned access = (region.writable() ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0) |
                            (has_windows() ? unsigned{IBV_ACCESS_MW_BIND} : 0);
    auto local = std::make_unique<Local>(shared_from_this(), register_memory(region.bytes(), access));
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
