#pragma once

#include "drivers/verbs/event_feed.hpp"
#include "memory/region.hpp"
#include "memory/slow_step.hpp"

#include <array>
#include <deque>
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

/// What a registration of a whole region is for. A region has at most one of each on a device.
struct Use {
    /// Without any of the IBV_ACCESS_REMOTE flags, it is for local access and for windows.
    unsigned remote_access = 0;
    bool relaxed = false;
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
    bool has_windows() const noexcept { return has_windows_; }
    /// Linux binds none to a dma-buf, nor to pages that it cannot pin for writing.
    bool can_bind_windows_to(const Region& region) const noexcept {
        return has_windows_ && region.writable() && region.gpu() == nullptr;
    }
    bool can_send_inline() const noexcept { return !is_mana(); }
    bool can_register(std::size_t size) const noexcept { return size <= attributes_.max_mr_size; }
    bool has_atomics() const noexcept { return attributes_.atomic_cap != IBV_ATOMIC_NONE; }
    bool is_soft_roce() const noexcept;
    /// Soft-RoCE takes a retry count of 7 to mean for ever. Hardware does not.
    bool retries_for_ever(unsigned retry_count) const noexcept { return retry_count == 7 && is_soft_roce(); }
    std::size_t max_scatter_entries() const noexcept;
    unsigned max_outstanding_reads() const noexcept;

    // These change while the device is open.
    ibv_port_attr query_port(unsigned port) const;
    /// Returns the link's nominal rate, or zero if it is unknown.
    double gigabits_per_second(unsigned port) const;
    /// Returns the GIDs in use on all ports.
    std::vector<ibv_gid_entry> gids() const;
    /// Returns zero for an unused entry.
    std::uint16_t partition_key(unsigned port, unsigned index) const noexcept;
    /// Returns the whole table, unused entries too.
    std::vector<std::uint16_t> partition_keys(unsigned port) const;

    /// Errors: out_of_memory, device_error; unsupported for memory that cannot be pinned.
    MemoryRegion register_memory(MemoryRange memory, unsigned access) const;
    /// As that, for a part of a region of any kind. For GPU memory, every failure is `unsupported`.
    MemoryRegion register_part(Region& region, MemoryRange part, unsigned access) const;
    /// Throws what register_part() did, if that failed on this region's GPU memory, and not for a shortage.
    void check_not_refused(const Region& region) const;
    /// Registers `region` on first use.
    ibv_mr* registration_of(Region& region, Use use = {}) {
        ibv_mr* const known = find_registration(region, domain_for(use));
        return known != nullptr ? known : register_region(region, use);
    }
    /// Returns the step after which registration_of() is quick, unless it is already.
    SlowStep slow_registration(Region& region, Use use);
    /// Returns a share of the registration that `region` has, which may outlive the region.
    std::shared_ptr<ibv_mr> share_registration(const Region& region, Use use) const noexcept;
    const void* domain_for(Use use) const noexcept {
        return &domains_[use.remote_access | (use.relaxed ? 1U : 0U)];
    }
    static ibv_mr* find_registration(const Region& region, const void* domain) noexcept {
        const Registration* known = region.find(domain);
        return known != nullptr ? static_cast<const Whole*>(known)->memory.get() : nullptr;
    }

    /// From 0 to `farthest`. The region remembers it.
    unsigned distance_to(Region& region) const;

    // Making and freeing a window are firmware commands, so those that are not bound wait here.
    /// Returns null if the device has no more.
    Window take_window();
    void keep_window(Window window) noexcept;

    // A key that a peer still holds is quarantined, or the peer's late access could reach a new lease.
    void quarantine(std::uint32_t key);
    void lift_quarantine(std::uint32_t key) noexcept;
    bool quarantined(std::uint32_t key);

private:
    struct Whole final : Registration {
        Whole(const void* domain, std::shared_ptr<ibv_mr> memory) noexcept
            : Registration(domain), memory(std::move(memory)) {}
        std::shared_ptr<ibv_mr> memory;
    };

    struct Refusal final : Registration {
        Refusal(std::shared_ptr<const Device> device, Error error) noexcept
            : Registration(&device->refusals_), device(std::move(device)), error(std::move(error)) {}
        std::shared_ptr<const Device> device;
        Error error;
    };

    struct Distance final : Registration {
        Distance(std::shared_ptr<const Device> device, unsigned value) noexcept
            : Registration(&device->distances_), device(std::move(device)), value(value) {}
        std::shared_ptr<const Device> device;
        unsigned value;
    };

    bool is_mana() const noexcept;
    ibv_mr* register_region(Region& region, Use use);

    std::string name_;
    Context context_;
    EventFeed events_;
    ProtectionDomain domain_;
    ibv_device_attr attributes_{};
    bool has_windows_ = false;
    std::array<char, 2 * IBV_ACCESS_REMOTE_ATOMIC> domains_{};  // Only their addresses matter.
    char refusals_ = 0, distances_ = 0;
    std::mutex mutex_;
    std::deque<Window> idle_windows_;
    std::multiset<std::uint32_t> quarantined_;
};

}  // namespace belay::detail::verbs
