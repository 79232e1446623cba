#include "transport/ofi/sole_carrier.hpp"

#include "transport/ofi/ofi_carrier.hpp"

#include <poll.h>

#include <algorithm>

namespace belay::detail::ofi {

namespace {

// Receives are filled in turn, so every slot that is posted ends up resident, and out of the cache. A packet
// that finds none waits in the socket.
constexpr std::size_t receives_posted_on_socket = 4;

class SoleCarrier final : public OfiCarrier {
public:
    explicit SoleCarrier(std::shared_ptr<Domain> domain)
        : OfiCarrier(std::move(domain)),
          endpoint_(*domain_, {.completion_queue_size =
                                   2 * (Staging::send_slots + Staging::receive_slots + Staging::max_requests),
                               .expected_peers = 1}) {
        staging_handle_ = use(endpoint_, staging().all());
    }

    void connect(ConstBytes peer, CarrierEvents& events) override {
        events_ = &events;
        const Result<fi_addr_t> inserted = endpoint_.insert_address(peer);
        if (!inserted) raise(Errc::unsupported, "libfabric cannot use the peer's address");
        peer_ = *inserted;
        unposted_.reserve(Staging::receive_slots);
        for (std::size_t slot = Staging::receive_slots; slot > 0; --slot) unposted_.push_back(slot - 1);
        post_receives();
    }

    bool close() noexcept override {
        // A registration that is bound to the endpoint has to go first, and any other last.
        if (domain_->provider().needs(FI_MR_ENDPOINT)) staging_handle_.reset();
        for (Pending& pending : requests_) pending.registration.reset();
        return endpoint_.close(Duration::zero());
    }

    bool send(std::size_t slot, std::size_t size) noexcept override {
        return taken(post_send(sends_[slot], slot, size));
    }

    Started post(std::size_t index, const RailRequest& request) override {
        return taken(post_request(requests_[index], index, request)) ? Started::pending : Started::later;
    }

    void receive_again(std::size_t slot) noexcept override {
        unposted_.push_back(slot);
        post_receives();
    }

    // Only a receive that no packet has begun to fill can be cancelled. Any other completes as usual.
    void free_receive_pages() noexcept override {
        for (const std::size_t slot : unposted_) Staging::free_pages(staging().receive_slot(slot));
        for (Pending& pending : receives_) {
            pending.kind = Pending::withdrawn_receive;
            fi_cancel(&endpoint_.get()->fid, &pending);
        }
    }

    bool progress() noexcept override {
        std::array<fi_cq_msg_entry, 32> entries;
        const ssize_t count = fi_cq_read(endpoint_.completion_queue(), entries.data(), entries.size());
        if (count == -FI_EAVAIL) {
            fi_cq_err_entry entry{};
            if (fi_cq_readerr(endpoint_.completion_queue(), &entry, 0) > 0) complete_with_error(entry);
        } else if (count < 0 && count != -FI_EAGAIN) {
            fail(count);
        }
        for (ssize_t index = 0; index < count; ++index) complete(entries[static_cast<std::size_t>(index)]);
        post_receives();
        return count > 0 || count == -FI_EAVAIL;
    }

    Sleep prepare_to_sleep() noexcept override {
        if (fd() < 0 || wants_receives()) return Sleep::on_timer;
        if (endpoint_.try_wait() != FI_SUCCESS) return Sleep::not_yet;
        // A software provider serves the peer's requests one per call, with no completion to show for it.
        // Those that are waiting make no new edge, and one provider's descriptor is always readable.
        pollfd watched{fd(), POLLIN, 0};
        for (std::size_t round = 0; has_lent_ && round <= Staging::max_requests && ::poll(&watched, 1, 0) > 0;
             ++round) {
            if (progress()) return Sleep::not_yet;
        }
        return Sleep::on_descriptor;
    }
    int fd() const noexcept override { return endpoint_.fd(); }

    std::unique_ptr<OpenWindow> open_window(MemoryRange memory, const Gpu* gpu, Access access) override {
        std::unique_ptr<OpenWindow> window = OfiCarrier::open_window(memory, gpu, access);
        has_lent_ = true;
        return window;
    }

private:
    bool wants_receives() const noexcept {
        return !unposted_.empty() && (!traits_.over_socket || posted_ < receives_posted_on_socket);
    }

    void post_receives() noexcept {
        for (; wants_receives(); unposted_.pop_back(), ++posted_) {
            const std::size_t slot = unposted_.back();
            const Bytes memory = staging().receive_slot(slot);
            if (!taken(fi_recv(endpoint_.get(), memory.data(), memory.size(), staging_descriptor_,
                               FI_ADDR_UNSPEC, &receives_[slot].as(Pending::receive, slot))))
                return;
        }
    }

    void complete(const fi_cq_msg_entry& entry) noexcept {
        Pending& pending = *static_cast<Pending*>(entry.op_context);
        pending.registration.reset();
        switch (pending.kind) {
            case Pending::send: return events_->on_sent(pending.index);
            case Pending::request: return events_->on_request_done(pending.index);
            case Pending::receive:
            case Pending::withdrawn_receive:
                --posted_;
                if (!events_->on_received(pending.index, entry.len)) unposted_.push_back(pending.index);
        }
    }

    void complete_with_error(const fi_cq_err_entry& entry) noexcept {
        const auto* pending = static_cast<const Pending*>(entry.op_context);
        const auto is_it = [pending](const Pending& receive) { return &receive == pending; };
        if (entry.err != FI_ECANCELED || std::ranges::none_of(receives_, is_it) ||
            pending->kind != Pending::withdrawn_receive)
            return fail(entry.err);
        --posted_;
        Staging::free_pages(staging().receive_slot(pending->index));
        unposted_.push_back(pending->index);
    }

    // For a dead peer, some providers say "try again" for ever. The control socket ends that.
    bool taken(ssize_t status) noexcept {
        if (status != 0 && status != -FI_EAGAIN) fail(status);
        return status != -FI_EAGAIN;
    }

    void fail(ssize_t status) noexcept { events_->on_failure(lost_peer(status)); }

    std::array<Pending, Staging::send_slots> sends_;
    std::array<Pending, Staging::receive_slots> receives_;
    std::array<Pending, Staging::max_requests> requests_;
    std::vector<std::size_t> unposted_;
    std::size_t posted_ = 0;
    Handle<fid_mr> staging_handle_;
    Endpoint endpoint_;
    bool has_lent_ = false;
    CarrierEvents* events_ = nullptr;
};

}  // namespace

std::unique_ptr<Carrier> make_sole_carrier(std::shared_ptr<Domain> domain) {
    return std::make_unique<SoleCarrier>(std::move(domain));
}

}  // namespace belay::detail::ofi
