#pragma once

#include "transport/sim/cable.hpp"

namespace belay::detail::sim {

/// A Device's one-sided requests, as its worker sees them. Its traits come from the seed.
class SimRail final : public Rail {
public:
    /// `send_immediate` sends the immediate value of the request that was just posted.
    SimRail(Device& device, std::size_t depth, std::function<void(std::uint32_t)> send_immediate)
        : device_(device), world_(device.world()), send_immediate_(std::move(send_immediate)) {
        using Order = RailTraits::Order;
        const bool reorders = world_.random.chance(world_.options().reordering);
        if (reorders) device.order = world_.random.one_in(4) ? Order::writes : Order::none;
        traits_ = {.max_requests = depth,
                   .max_request_bytes = world_.options().piece_size * world_.random.one_to(4),
                   .max_request_extents = world_.random.one_to(8),
                   .order = device.order,
                   .frames_overtake = reorders,
                   .has_immediates = !reorders};
        if (world_.random.one_in(2)) largest_copied_message_ = 2 * world_.options().piece_size;
    }

    void complete_one() {
        device_.complete_one();
        rail_events_->on_rail_progress();
    }

    std::unique_ptr<ExportedKey> export_key(Region& /*region*/, MemoryRange memory,
                                            Access /*access*/) override {
        // A device that is short of memory is slow to say so at times.
        const bool is_slow = world_.options().registration_failures > 0 && world_.random.one_in(4);
        if (!is_slow) register_memory();
        std::unique_ptr<ExportedKey> key = device_.keys.export_key(memory, Ref(&device_.cable()));
        if (is_slow)
            key->slow_step.run = [fails = registration_fails()] {
                if (fails) fail_to_register();
            };
        return key;
    }

    std::unique_ptr<RemoteKey> import_key(const PackedKey& key, std::size_t /*size*/) override {
        return registration_fails() ? nullptr
                                    : std::make_unique<ImportedKey>(load_unaligned<WireKey>(key.data()));
    }

    Posted post(const RailRequest& request, Cookie cookie) override {
        if (device_.requests_pending() == traits_.max_requests ||
            request.extents.size() > traits_.max_request_extents)
            world_.report_violation("a rail was given a request beyond its limits");
        if (request.region != nullptr) register_memory();
        device_.post(request, static_cast<const ImportedKey&>(*request.key).number, cookie);
        if (request.immediate) send_immediate_(*request.immediate);
        return Posted::pending;
    }

    bool lends_message(const Region& /*region*/, std::size_t size) const noexcept override {
        return size > largest_copied_message_;
    }

    bool quiesce() noexcept override { return device_.quiesce(); }

private:
    struct ImportedKey final : RemoteKey {
        explicit ImportedKey(WireKey key) noexcept : RemoteKey(key.address, true), number(key.number) {}
        std::uint64_t number;
    };

    bool registration_fails() { return world_.random.chance(world_.options().registration_failures); }
    void register_memory() {
        if (registration_fails()) fail_to_register();
    }
    [[noreturn]] static void fail_to_register() {
        raise(Errc::out_of_memory,
              "the simulated device failed to register memory, by SimulationOptions::registration_failures");
    }

    Device& device_;
    World& world_;
    std::function<void(std::uint32_t)> send_immediate_;
    std::size_t largest_copied_message_ = SIZE_MAX;
};

}  // namespace belay::detail::sim
