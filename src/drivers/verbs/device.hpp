#pragma once

#include "drivers/verbs/event_feed.hpp"
#include "memory/region.hpp"

#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace belay::detail::verbs {

constexpr std::size_t bytes_in(ibv_mtu mtu) noexcept { return std::size_t{128} << mtu; }
/// A partition key without its top bit, which tells full members from limited ones. Zero is no partition.
constexpr unsigned partition_of(std::uint16_t key) noexcept { return key & 0x7fffU; }

inline ibv_sge scatter_entry(MemoryRange memory, std::uint32_t key) noexcept {
    return {number_of(memory.start), static_cast<std::uint32_t>(memory.size), key};
}

/// The devices that libibverbs finds now.
class DeviceList {
public:
    DeviceList();

    ibv_device** begin() const noexcept { return list_.get(); }
    ibv_device** end() const noexcept { return list_.get() + count_; }

private:
    std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> list_{nullptr, ibv_free_device_list};
    int count_ = 0;
};

/// An open device and its one protection domain. Every worker shares it, so that memory is registered once.
class Device : public std::enable_shared_from_this<Device>, Immovable {
public:
    /// Throws `unsupported`, with the reason, if there is none that can be used.
    static std::vector<std::shared_ptr<Device>> open_all();
    static std::shared_ptr<Device> open(ibv_device* entry);
    explicit Device(ibv_device* device);

    const std::string& name() const noexcept { return name_; }
    ibv_context* context() const noexcept { return context_.get(); }
    ibv_pd* domain() const noexcept { return domain_.get(); }
    const ibv_device_attr& attributes() const noexcept { return attributes_; }
    EventFeed& events() noexcept { return events_; }
    bool has_windows() const noexcept;
    bool has_atomics() const noexcept { return attributes_.atomic_cap != IBV_ATOMIC_NONE; }
    /// Soft-RoCE takes a retry count of 7 to mean for ever. Hardware does not.
    bool retries_for_ever(unsigned retry_count) const noexcept;
    std::size_t max_scatter_entries() const noexcept;
    unsigned max_outstanding_reads() const noexcept;

    // These change while the device is open.
    ibv_port_attr query_port(unsigned port) const;
    /// Returns the GIDs in use on all ports.
    std::vector<ibv_gid_entry> gids() const;
    /// Returns zero for an unused entry.
    std::uint16_t partition_key(unsigned port, unsigned index) const noexcept;
    /// Returns the whole table, unused entries too.
    std::vector<std::uint16_t> partition_keys(unsigned port) const;

    /// Errors: out_of_memory, device_error; unsupported for memory that cannot be pinned.
    MemoryRegion register_memory(MemoryRange memory, unsigned access) const;
    /// Registers `region` on first use, for local access and for windows, but never for remote access.
    ibv_mr* registration_of(Region& region) {
        ibv_mr* const known = find_registration(region);
        return known != nullptr ? known : register_region(region);
    }
    ibv_mr* find_registration(const Region& region) const noexcept {
        const Registration* known = region.find(this);
        return known != nullptr ? static_cast<const Local*>(known)->memory.get() : nullptr;
    }

    // A key that a peer still holds is quarantined, or the peer's late access could reach a new lease.
    void quarantine(std::uint32_t key);
    void lift_quarantine(std::uint32_t key) noexcept;
    bool quarantined(std::uint32_t key);

private:
    struct Local final : Registration {
        Local(std::shared_ptr<Device> device, MemoryRegion memory) noexcept
            : Registration(device.get()), device(std::move(device)), memory(std::move(memory)) {}
        std::shared_ptr<Device> device;
        MemoryRegion memory;
    };

    ibv_mr* register_region(Region& region);

    std::string name_;
    Context context_;
    EventFeed events_;
    ProtectionDomain domain_;
    ibv_device_attr attributes_{};
    std::mutex mutex_;
    std::multiset<std::uint32_t> quarantined_;
};

}  // namespace belay::detail::verbs
