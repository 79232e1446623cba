#pragma once

#include "transport/rail.hpp"

#include <vector>

namespace belay::detail {

/// A rail that keeps its requests until the test completes them, and touches no memory.
class ManualRail final : public Rail {
public:
    struct Request {
        Verb verb;
        Extent extent;
        Cookie cookie;
    };

    explicit ManualRail(const RailTraits& traits = {.max_requests = 8}) { traits_ = traits; }

    void complete(std::size_t index, Completion::Status status = Completion::succeeded,
                  std::uint64_t previous = 0) {
        *requests.at(index).cookie = {status, previous};
        rail_events_->on_rail_progress();
    }

    std::unique_ptr<ExportedKey> export_key(Region& /*region*/, MemoryRange /*memory*/,
                                            Access /*access*/) override {
        return std::make_unique<Key>(*this);
    }
    std::unique_ptr<RemoteKey> import_key(const PackedKey& /*key*/, std::size_t /*size*/) override {
        return std::make_unique<RemoteKey>(0, true);
    }
    Posted post(const RailRequest& request, Cookie cookie) override {
        if (answer == Posted::pending) requests.push_back({request.verb, request.extents.front(), cookie});
        return answer;
    }
    bool quiesce() noexcept override { return can_stop; }

    std::vector<Request> requests;
    Posted answer = Posted::pending;
    /// Whether quiescing and fencing succeed.
    bool can_stop = true;

private:
    struct Key final : ExportedKey {
        explicit Key(ManualRail& rail) : rail(rail) {}
        std::optional<PackedKey> pack() override { return PackedKey{}; }
        bool fence(Peer peer) noexcept override { return rail.can_stop && peer != Peer::holds_key; }
        ManualRail& rail;
    };
};

}  // namespace belay::detail
