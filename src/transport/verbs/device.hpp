#pragma once

#include "memory/region.hpp"
#include "transport/verbs/handles.hpp"

#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace belay::detail::verbs {

/// An open device and its one protection domain. Every worker shares it, so that memory is registered once.
class Device : public std::enable_shared_from_this<Device>, Pinned {
public:
    /// Throws `unsupported`, with the reason, if there is none that can be used.
    static std::vector<std::shared_ptr<Device>> open_all();
    explicit Device(ibv_device* device);

    const std::string& name() const noexcept { return name_; }
    ibv_context* context() const noexcept { return context_.get(); }
    ibv_pd* domain() const noexcept { return domain_.get(); }
    const ibv_device_attr& attributes() const noexcept { return attributes_; }
    bool has_windows() const noexcept;
    bool has_atomics() const noexcept { return attributes_.atomic_cap != IBV_ATOMIC_NONE; }

    MemoryRegion register_memory(Bytes memory, unsigned access) const;
    /// Registers `region` on first use, for local access and for windows: never for remote access.
    ibv_mr* registration_of(Region& region) {
        const Registration* known = region.find(this);
        return known != nullptr ? static_cast<const Local*>(known)->memory.get() : register_region(region);
    }

    // Keys that were withdrawn while a peer still held them. Handing one out again would let that peer's
    // late access into the new lease.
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
    ProtectionDomain domain_;
    ibv_device_attr attributes_{};
    std::mutex mutex_;
    std::multiset<std::uint32_t> quarantined_;
};

}  // namespace belay::detail::verbs
