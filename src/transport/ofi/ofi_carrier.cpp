#include "transport/ofi/ofi_carrier.hpp"

#include "drivers/ofi/endpoint.hpp"

#include <poll.h>
#include <rdma/fi_atomic.h>

#include <algorithm>

namespace belay::detail::ofi {

namespace {

// The most that rxm sends eagerly. A larger send never completes if its peer dies.
constexpr std::size_t usual_packet_size = 16 * kibibyte;

// Receives are filled in turn, so every slot that is posted ends up resident, and out of the cache. A packet
// that finds none waits in the socket.
constexpr std::size_t receives_posted_on_socket = 4;

std::size_t packet_size_of(const Provider& provider) {
    return std::min(provider.is_plain_tcp() ? Staging::socket_packet_size : usual_packet_size,
                    provider.info()->ep_attr->max_msg_size);
}

CarrierTraits traits_of(const Provider& provider) {
    const fi_info& info = *provider.info();
    CarrierTraits traits{
        .library = fmt::format("libfabric {}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version())),
        .lanes = std::string(provider.name()),
        .devices = {}};
    traits.rail.max_request_bytes = std::min(traits.rail.max_request_bytes, info.ep_attr->max_msg_size);
    if ((info.tx_attr->msg_order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW)) != 0 &&
        info.ep_attr->max_order_waw_size >= traits.rail.max_request_bytes)
        traits.rail.order = RailTraits::Order::writes;
    traits.over_socket = provider.is_plain_tcp();
    if (!provider.in_hardware()) return traits;
    traits.devices = {info.domain_attr->name};
    traits.atomic_domain = atomic_domain_named("ofi " + traits.devices.front());
    return traits;
}

struct Window final : OpenWindow {
    bool close() noexcept override { return try_close(handle); }
    Handle<fid_mr> handle;
};

struct Key final : detail::RemoteKey {
    Key(std::uint64_t address, bool has_atomics, ofi::RemoteKey remote) noexcept
        : detail::RemoteKey(address, has_atomics), remote(remote) {}
    ofi::RemoteKey remote;
};

struct Pending : WorkRequest {
    enum Kind { send, receive, withdrawn_receive, request };

    Kind kind{};
    std::size_t index = 0;
    Handle<fid_mr> registration;  // Only for providers that tie a registration to an endpoint.
};

/// An endpoint with a queue of its own, since closing an endpoint is the only thing that stops a transfer.
class OfiCarrier final : public Carrier {
public:
    explicit OfiCarrier(std::shared_ptr<Domain> domain)
        : Carrier(traits_of(domain->provider()), packet_size_of(domain->provider()),
                  domain->provider().message_prefix()),
          domain_(std::move(domain)),
          prefix_(domain_->provider().message_prefix()),
          endpoint_(*domain_, {.completion_queue_size =
                                   2 * (Staging::send_slots + Staging::receive_slots + Staging::max_requests),
                               .expected_peers = 1}) {
        if (domain_->provider().needs(FI_MR_LOCAL)) {
            staging_handle_ = domain_->register_memory(
                staging().all(), FI_SEND | FI_RECV | FI_READ | FI_WRITE, endpoint_.get());
            staging_descriptor_ = fi_mr_desc(staging_handle_.get());
        }
        std::size_t count = 0;
        traits_.has_atomics = domain_->provider().offers_atomics() &&
                              fi_fetch_atomicvalid(endpoint_.get(), FI_UINT64, FI_SUM, &count) == 0 &&
                              fi_compare_atomicvalid(endpoint_.get(), FI_UINT64, FI_CSWAP, &count) == 0;
    }

    Blob address() const override { return endpoint_.address(); }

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
        return endpoint_.close();
    }

    bool send(std::size_t slot, std::size_t size) noexcept override {
        Pending& pending = prepare(sends_[slot], Pending::send, slot);
        return taken(fi_send(endpoint_.get(), staging().send_slot(slot).data() - prefix_, prefix_ + size,
                             staging_descriptor_, peer_, &pending));
    }

    Started post(std::size_t index, const RailRequest& request) override {
        const RemoteKey& key = static_cast<const Key*>(request.key)->remote;
        const auto [local, offset, size] = request.extents.front();
        Pending& pending = prepare(requests_[index], Pending::request, index);
        pending.remote = {key.base + offset, size, key.key};
        pending.local = {opaque_pointer(local), size};
        if (!is_atomic(request.verb)) pending.descriptor = descriptor_for(pending, request);
        if (taken(is_atomic(request.verb) ? post_atomic(request.verb, pending)
                                          : endpoint_.post(pending, request.verb == Verb::write, peer_)))
            return Started::pending;
        pending.registration.reset();
        return Started::later;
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

    std::unique_ptr<OpenWindow> open_window(MemoryRange memory, Access access) override {
        if (!domain_->provider().can_close_in_mid_read())
            raise(Errc::unsupported, "tcp;ofi_rxm of libfabric 1.17 crashes when a read is cut short");
        auto window = std::make_unique<Window>();
        window->handle = domain_->register_memory(memory, remote_access(access), endpoint_.get());
        window->key.address = number_of(memory.start);
        const RemoteKey key = domain_->remote_key(*window->handle, memory);
        std::memcpy(window->key.bytes.data(), &key, sizeof key);
        window->key.size = sizeof key;
        has_lent_ = true;
        return window;
    }

    std::unique_ptr<detail::RemoteKey> import_key(const CarrierKey& key) override {
        if (!domain_->provider().can_close_in_mid_read()) return nullptr;
        return std::make_unique<Key>(key.address, traits_.has_atomics,
                                     load_unaligned<RemoteKey>(key.bytes.data()));
    }

private:
    static Pending& prepare(Pending& pending, Pending::Kind kind, std::size_t index) noexcept {
        pending.kind = kind;
        pending.index = index;
        return pending;
    }

    void* descriptor_for(Pending& pending, const RailRequest& request) {
        void* const shared = domain_->descriptor_of(*request.region);
        if (shared != nullptr || !domain_->provider().needs(FI_MR_LOCAL)) return shared;
        const Extent& extent = request.extents.front();
        pending.registration = domain_->register_memory(
            {extent.local, extent.size}, request.verb == Verb::read ? FI_READ : FI_WRITE, endpoint_.get());
        return fi_mr_desc(pending.registration.get());
    }

    ssize_t post_atomic(Verb verb, Pending& pending) noexcept {
        Staging::Words& words = staging().words(pending.index);
        void* descriptor = staging_descriptor_;
        if (verb == Verb::fetch_add) {
            return fi_fetch_atomic(endpoint_.get(), &words.operand, 1, descriptor, &words.previous,
                                   descriptor, peer_, pending.remote.addr, pending.remote.key, FI_UINT64,
                                   FI_SUM, &pending);
        }
        return fi_compare_atomic(endpoint_.get(), &words.desired, 1, descriptor, &words.operand, descriptor,
                                 &words.previous, descriptor, peer_, pending.remote.addr, pending.remote.key,
                                 FI_UINT64, FI_CSWAP, &pending);
    }

    bool wants_receives() const noexcept {
        return !unposted_.empty() && (!traits_.over_socket || posted_ < receives_posted_on_socket);
    }

    void post_receives() noexcept {
        for (; wants_receives(); unposted_.pop_back(), ++posted_) {
            const std::size_t slot = unposted_.back();
            const Bytes memory = staging().receive_slot(slot);
            if (!taken(fi_recv(endpoint_.get(), memory.data() - prefix_, prefix_ + memory.size(),
                               staging_descriptor_, FI_ADDR_UNSPEC,
                               &prepare(receives_[slot], Pending::receive, slot))))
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
                if (!events_->on_received(pending.index, entry.len - prefix_))
                    unposted_.push_back(pending.index);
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

    void fail(ssize_t status) noexcept {
        events_->on_failure(fabric_failure("reach the peer", status).with(Errc::peer_lost));
    }

    std::shared_ptr<Domain> domain_;
    std::size_t prefix_;
    std::array<Pending, Staging::send_slots> sends_;
    std::array<Pending, Staging::receive_slots> receives_;
    std::array<Pending, Staging::max_requests> requests_;
    std::vector<std::size_t> unposted_;
    std::size_t posted_ = 0;
    Handle<fid_mr> staging_handle_;
    Endpoint endpoint_;
    void* staging_descriptor_ = nullptr;
    fi_addr_t peer_ = FI_ADDR_UNSPEC;
    bool has_lent_ = false;
    CarrierEvents* events_ = nullptr;
};

}  // namespace

std::unique_ptr<Carrier> make_carrier(std::shared_ptr<Domain> domain) {
    return std::make_unique<OfiCarrier>(std::move(domain));
}

}  // namespace belay::detail::ofi
