#include "transport/ofi/shared_carrier.hpp"

namespace belay::detail::ofi {

namespace {

/// It uses only the one-sided operations that a device performs. Closing a registration stops the peer's, and
/// our own end by their completions, which need nothing of the peer's program.
class SharedCarrier final : public OfiCarrier {
public:
    explicit SharedCarrier(std::shared_ptr<SharedEndpoint> shared)
        : OfiCarrier(shared->domain()), shared_(std::move(shared)) {
        traits_.windows_fence = true;
        native_reads_ = shared_->is_one_sided() && shared_->endpoint().device_reads();
        native_writes_ = native_reads_ && shared_->endpoint().device_writes();
    }
    ~SharedCarrier() override {
        if (seat_ != nullptr) shared_->leave(*seat_, staging_.release());
    }

    bool take_seat() {
        seat_ = shared_->take_seat();
        if (seat_ != nullptr) seat_->registration = use(shared_->endpoint(), staging().outgoing());
        return seat_ != nullptr;
    }

    void connect(ConstBytes peer, CarrierEvents& events) override {
        seat_->peer = peer_ = shared_->address_of(peer);
        events_ = &events;
    }
    void attach(Poller& link, std::uint64_t cookie) override {
        shared_->attach(*seat_, *events_, link, staging(), cookie);
    }

    // Sends may go on, but only from our own slots, which the seat keeps.
    bool close() noexcept override {
        shared_->detach(*seat_);
        return seat_->requests_pending == 0 || shared_->is_closed();
    }

    // Before attach() this may be on another thread, while the loop takes the endpoint's completions.
    bool send(std::size_t slot, std::size_t size) noexcept override {
        if (!is_attached()) return false;
        SharedEndpoint::Seat::Work& work = seat_->sends[slot];
        return shared_->on_posted(*seat_, work, post_send(work, slot, size));
    }

    Started post(std::size_t index, const RailRequest& request) override {
        if (!is_attached()) return Started::later;
        SharedEndpoint::Seat::Work& work = seat_->requests[index];
        const ssize_t status = post_request(work, index, request);
        return shared_->on_posted(*seat_, work, status) ? Started::pending : Started::later;
    }

    void receive_again(std::size_t slot) noexcept override { seat_->free_receive_slots.push_back(slot); }
    void free_receive_pages() noexcept override {}  // Only packets on a socket are large enough for that.

    bool progress() noexcept override { return is_attached() && shared_->progress(); }
    Sleep prepare_to_sleep() noexcept override { return Sleep::on_descriptor; }
    int fd() const noexcept override { return -1; }

private:
    bool is_attached() const noexcept { return seat_->events != nullptr; }

    const std::shared_ptr<SharedEndpoint> shared_;
    SharedEndpoint::Seat* seat_ = nullptr;
    CarrierEvents* events_ = nullptr;
};

}  // namespace

std::unique_ptr<Carrier> make_shared_carrier(const std::shared_ptr<SharedEndpoint>& endpoint) {
    auto carrier = std::make_unique<SharedCarrier>(endpoint);
    if (!carrier->take_seat()) return nullptr;
    return carrier;
}

}  // namespace belay::detail::ofi
