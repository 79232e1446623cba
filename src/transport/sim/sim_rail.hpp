#pragma once

#include "transport/sim/limits.hpp"
#include "transport/sim/router.hpp"

namespace belay::detail::sim {

/// A Device's one-sided requests, as its worker sees them.
class SimRail final : public Rail {
public:
    /// `send_immediate` sends the immediate value of the request that was just posted.
    SimRail(Device& device, const Router& router, const Limits& limits,
            std::function<void(std::uint32_t)> send_immediate)
        : device_(device),
          router_(router),
          world_(device.world()),
          send_immediate_(std::move(send_immediate)),
          largest_copied_message_(limits.largest_copied_message) {
        traits_ = limits.rail;
        device.order = traits_.order;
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
        // The key to a further rail is made long after its lease's hold.
        const Oracle& oracle = world_.oracle;
        const Oracle::Ticket ticket = device_.is_one_of_several ? oracle.any_hold() : oracle.newest_hold();
        std::unique_ptr<ExportedKey> key = device_.keys.export_key(memory, ticket, Ref(&device_.cable()));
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

    bool post_probe(Cookie cookie) noexcept override {
        device_.post_probe(cookie);
        return true;
    }
    unsigned distance_to(Region& /*region*/) override {
        return router_.rail(device_.node(), *device_.port).distance;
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
    const Router& router_;
    World& world_;
    std::function<void(std::uint32_t)> send_immediate_;
    std::size_t largest_copied_message_;
};

}  // namespace belay::detail::sim
