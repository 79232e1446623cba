#include "transport/carrier/carrier_rail.hpp"

#include <bit>

namespace belay::detail {

/// It is in the rail's list for as long as the peer may reach its memory.
class CarrierRail::Key final : public ExportedKey, public ListNode<Key> {
public:
    Key(CarrierRail& rail, std::unique_ptr<OpenWindow> window) noexcept
        : window(std::move(window)), rail_(rail) {
        has_atomics = rail.carrier_.traits().has_atomics;
        atomic_domain = rail.carrier_.traits().atomic_domain;
        if (this->window) rail.keys_.push_back(*this);
    }

    std::optional<PackedKey> pack() override {
        return linked() ? std::optional(std::bit_cast<PackedKey>(window->key)) : std::nullopt;
    }

    bool fence(Peer peer) noexcept override {
        if (linked() && peer == Peer::released && window->close()) unlink();
        if (linked() && peer == Peer::overdue) {
            rail_.before_fence_(window->key.address);
            rail_.quiesce();
        }
        return !linked();
    }

    const std::unique_ptr<OpenWindow> window;

private:
    CarrierRail& rail_;
};

CarrierRail::CarrierRail(Carrier& carrier, std::function<void()> wake,
                         std::function<void(std::uint64_t)> before_fence)
    : carrier_(carrier), wake_(std::move(wake)), before_fence_(std::move(before_fence)) {
    traits_ = carrier.traits().rail;
    traits_.emulated = carrier.traits().devices.empty();
}

std::unique_ptr<ExportedKey> CarrierRail::export_key(Region& region, MemoryRange memory, Access access) {
    return std::make_unique<Key>(
        *this, memory.size == 0 || stopped_ ? nullptr : carrier_.open_window(memory, region.gpu(), access));
}

std::unique_ptr<RemoteKey> CarrierRail::import_key(const PackedKey& packed, std::size_t /*size*/) {
    const auto key = std::bit_cast<CarrierKey>(packed);
    return !stopped_ && key.size <= key.bytes.size() ? carrier_.import_key(key) : nullptr;
}

Posted CarrierRail::post(const RailRequest& request, Cookie cookie) {
    if (stopped_) return Posted::later;
    if (is_atomic(request.verb))
        carrier_.staging().words(next_index_) = {0, request.operand, request.desired};
    wake_();
    const Carrier::Started started = carrier_.post(next_index_, request);
    stuck_ = started == Carrier::Started::later;
    if (stuck_) return Posted::later;
    pending_[next_index_] = {cookie, request.key->address};
    if (started == Carrier::Started::done) on_request_done(next_index_);
    next_index_ = (next_index_ + 1) % pending_.size();
    return Posted::pending;
}

void CarrierRail::on_request_done(std::size_t index) noexcept {
    *std::exchange(pending_[index].cookie, nullptr) = {Completion::succeeded,
                                                       carrier_.staging().words(index).previous};
    completed_ = true;
}

bool CarrierRail::announce_progress() noexcept {
    const bool completed = std::exchange(completed_, false);
    if (std::exchange(stuck_, false) || completed) rail_events_->on_rail_progress();
    return completed;
}

bool CarrierRail::quiesce() noexcept {
    stopped_ = true;
    bool windows_closed = true;
    for (Key& key : keys_) windows_closed = key.window->close() && windows_closed;
    closed_ = closed_ || carrier_.close();
    // Our own requests may outlast the windows, and must not delay the fence of a lease.
    const bool keys_fenced = windows_closed && (closed_ || carrier_.traits().windows_fence);
    while (keys_fenced && !keys_.empty()) keys_.pop_front();
    if (!closed_ || !keys_fenced) return false;
    for (Pending& request : pending_) {
        if (request.cookie != nullptr && request.key_address == fenced_by_peer_)
            std::exchange(request.cookie, nullptr)->status = Completion::revoked;
    }
    return true;
}

}  // namespace belay::detail
