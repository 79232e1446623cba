#include "transport/ofi/ofi_carrier.hpp"

#include <poll.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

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
        .lanes = provider.name(),
        .devices = {},
        .max_access_size = info.ep_attr->max_msg_size};
    traits.orders_writes = (info.tx_attr->msg_order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW)) != 0 &&
                           info.ep_attr->max_order_waw_size >= std::min(mebibyte, traits.max_access_size);
    traits.over_socket = provider.is_plain_tcp();
    if (!provider.in_hardware()) return traits;
    traits.devices = {info.domain_attr->name};
    traits.atomic_domain = atomic_domain_named("ofi " + traits.devices.front());
    return traits;
}

struct Window final : OpenWindow {
    Handle<fid_mr> handle;
};

/// What CarrierKey::bytes holds.
struct WireKey {
    std::uint64_t key;
    std::uint64_t base;  ///< What the provider calls the first byte: its address, or zero.
};

struct Key final : RemoteWindow {
    Key(std::uint64_t address, bool has_atomics, WireKey remote) noexcept
        : RemoteWindow(address, has_atomics), remote(remote) {}
    WireKey remote;
};

/// All that a provider may use until an operation completes.
struct Pending {
    enum Kind { send, receive, withdrawn_receive, access };

    fi_context2 context{};  // first, so that a completion leads here
    Kind kind{};
    std::size_t index = 0;
    iovec local{};
    void* descriptor = nullptr;
    fi_rma_iov remote{};
    Handle<fid_mr> registration;  // where the pool's cannot serve
};

/// An endpoint with a queue of its own, since closing an endpoint is the only thing that stops a transfer.
class OfiCarrier final : public Carrier {
public:
    explicit OfiCarrier(std::shared_ptr<Domain> domain)
        : Carrier(traits_of(domain->provider()), packet_size_of(domain->provider()),
                  domain->provider().message_prefix()),
          domain_(std::move(domain)),
          prefix_(domain_->provider().message_prefix()) {
        open_queue();
        fi_av_attr table{};
        table.count = 1;
        addresses_ = open<fid_av>("open an address vector", [&](fid_av** made) {
            return fi_av_open(domain_->get(), &table, made, nullptr);
        });
        endpoint_ = open<fid_ep>("open an endpoint", [&](fid_ep** made) {
            return fi_endpoint(domain_->get(), domain_->provider().info(), made, nullptr);
        });
        check(fi_ep_bind(endpoint_.get(), &addresses_->fid, 0), "bind an address vector");
        check(fi_ep_bind(endpoint_.get(), &queue_->fid, FI_TRANSMIT | FI_RECV), "bind a completion queue");
#if FI_VERSION_GE(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), FI_VERSION(1, 20))
        // For EFA, in case libfabric had read its environment before we could set it.
        const bool permitted = false;
        fi_setopt(&endpoint_->fid, FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &permitted,
                  sizeof permitted);
#endif
        check(fi_enable(endpoint_.get()), "enable an endpoint");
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

    Blob address() const override {
        Blob name(FI_NAME_MAX * 4);
        std::size_t size = name.size();
        check(fi_getname(&endpoint_->fid, name.data(), &size), "give its address");
        name.resize(size);
        return name;
    }

    void connect(ConstBytes peer, CarrierEvents& events) override {
        events_ = &events;
        if (peer.size() != address().size() ||
            fi_av_insert(addresses_.get(), Blob(peer.begin(), peer.end()).data(), 1, &peer_, 0, nullptr) !=
                1) {
            raise(Errc::unsupported, "libfabric cannot use the peer's address");
        }
        unposted_.reserve(Staging::receive_slots);
        for (std::size_t slot = Staging::receive_slots; slot > 0; --slot) unposted_.push_back(slot - 1);
        post_receives();
    }

    void close() noexcept override {
        // A registration that is bound to the endpoint has to go first, and any other last.
        if (domain_->provider().needs(FI_MR_ENDPOINT)) staging_handle_.reset();
        for (Pending& pending : accesses_) pending.registration.reset();
        endpoint_.reset();
    }

    bool send(std::size_t slot, std::size_t size) noexcept override {
        Pending& pending = prepare(sends_[slot], Pending::send, slot);
        return taken(fi_send(endpoint_.get(), staging().send_slot(slot).data() - prefix_, prefix_ + size,
                             staging_descriptor_, peer_, &pending));
    }

    bool start(std::size_t index, const CarrierAccess& access) noexcept override {
        const WireKey& key = static_cast<const Key*>(access.target)->remote;
        Pending& pending = prepare(accesses_[index], Pending::access, index);
        pending.remote = {key.base + access.extent.remote, access.extent.size, key.key};
        if (is_atomic(access.verb)) return taken(start_atomic(access.verb, pending));

        pending.local = {access.extent.local, access.extent.size};
        if (!describe(pending, access)) return true;
        const fi_msg_rma message{
            &pending.local, &pending.descriptor, 1, peer_, &pending.remote, 1, &pending, 0};
        return taken(access.verb == Verb::read
                         ? fi_readmsg(endpoint_.get(), &message, FI_COMPLETION)
                         : fi_writemsg(endpoint_.get(), &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));
    }

    void receive_again(std::size_t slot) noexcept override {
        unposted_.push_back(slot);
        post_receives();
    }

    // Only a receive that no packet has begun to fill can be cancelled. Any other completes as usual.
    void vacate_receive_slots() noexcept override {
        for (const std::size_t slot : unposted_) Staging::vacate(staging().receive_slot(slot));
        for (Pending& pending : receives_) {
            pending.kind = Pending::withdrawn_receive;
            fi_cancel(&endpoint_->fid, &pending);
        }
    }

    bool progress() noexcept override {
        std::array<fi_cq_msg_entry, 32> entries;
        const ssize_t count = fi_cq_read(queue_.get(), entries.data(), entries.size());
        if (count == -FI_EAVAIL) {
            fi_cq_err_entry entry{};
            if (fi_cq_readerr(queue_.get(), &entry, 0) > 0) complete_with_error(entry);
        } else if (count < 0 && count != -FI_EAGAIN) {
            fail(count);
        }
        for (ssize_t index = 0; index < count; ++index) complete(entries[static_cast<std::size_t>(index)]);
        post_receives();
        return count > 0 || count == -FI_EAVAIL;
    }

    Rest prepare_to_rest() noexcept override {
        if (fd_ < 0 || wants_receives()) return Rest::on_timer;
        fid* queue = &queue_->fid;
        if (fi_trywait(domain_->fabric(), &queue, 1) != FI_SUCCESS) return Rest::not_yet;
        // A software provider serves the peer's accesses one per call, with no completion to show for it.
        // Those that are waiting make no new edge, and one provider's descriptor is readable even when there
        // are none.
        pollfd watched{fd_, POLLIN, 0};
        for (std::size_t round = 0;
             has_lent_ && round <= Staging::most_accesses && ::poll(&watched, 1, 0) > 0; ++round) {
            if (progress()) return Rest::not_yet;
        }
        return Rest::on_descriptor;
    }
    int fd() const noexcept override { return fd_; }

    std::unique_ptr<OpenWindow> open_window(Region& /*region*/, Bytes memory, Access access) override {
        if (!domain_->provider().can_close_in_mid_read())
            raise(Errc::unsupported, "tcp;ofi_rxm of libfabric 1.17 crashes when a read is cut short");
        auto window = std::make_unique<Window>();
        window->handle = domain_->register_memory(
            memory,
            (access != Access::write ? FI_REMOTE_READ : 0) | (access != Access::read ? FI_REMOTE_WRITE : 0),
            endpoint_.get());
        window->key.address = reinterpret_cast<std::uintptr_t>(memory.data());
        const WireKey key{fi_mr_key(window->handle.get()),
                          domain_->provider().needs(FI_MR_VIRT_ADDR) ? window->key.address : 0};
        if (key.key == FI_KEY_NOTAVAIL)
            raise(Errc::unsupported, "the provider's keys are longer than 64 bits");
        std::memcpy(window->key.bytes.data(), &key, sizeof key);
        window->key.size = sizeof key;
        has_lent_ = true;
        return window;
    }

    std::unique_ptr<RemoteWindow> import(const CarrierKey& key) override {
        if (!domain_->provider().can_close_in_mid_read()) return nullptr;
        return std::make_unique<Key>(key.address, traits_.has_atomics,
                                     load_unaligned<WireKey>(key.bytes.data()));
    }

    void make_usable(Region& region) override { domain_->descriptor_of(region); }

private:
    void open_queue() {
        fi_cq_attr attributes{};
        attributes.size = 2 * (Staging::send_slots + Staging::receive_slots + Staging::most_accesses);
        attributes.format = FI_CQ_FORMAT_MSG;
        attributes.wait_obj = domain_->provider().needs_polling() ? FI_WAIT_NONE : FI_WAIT_FD;
        queue_ = open<fid_cq>("open a completion queue", [&](fid_cq** made) {
            if (fi_cq_open(domain_->get(), &attributes, made, nullptr) == 0) return 0;
            attributes.wait_obj = FI_WAIT_NONE;  // as on EFA
            return fi_cq_open(domain_->get(), &attributes, made, nullptr);
        });
        if (attributes.wait_obj == FI_WAIT_FD && fi_control(&queue_->fid, FI_GETWAIT, &fd_) != 0) fd_ = -1;
    }

    static Pending& prepare(Pending& pending, Pending::Kind kind, std::size_t index) noexcept {
        pending.kind = kind;
        pending.index = index;
        return pending;
    }

    bool describe(Pending& pending, const CarrierAccess& access) noexcept {
        pending.descriptor = domain_->descriptor_of(*access.region);
        if (pending.descriptor != nullptr || !domain_->provider().needs(FI_MR_LOCAL)) return true;
        try {
            if (!pending.registration)
                pending.registration =
                    domain_->register_memory({access.extent.local, access.extent.size},
                                             access.verb == Verb::read ? FI_READ : FI_WRITE, endpoint_.get());
            pending.descriptor = fi_mr_desc(pending.registration.get());
        } catch (const Exception& exception) {
            events_->on_failure(exception.error());
        }
        return pending.descriptor != nullptr;
    }

    ssize_t start_atomic(Verb verb, Pending& pending) noexcept {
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
            case Pending::access: return events_->on_accessed(pending.index);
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
        Staging::vacate(staging().receive_slot(pending->index));
        unposted_.push_back(pending->index);
    }

    // For a dead peer, some providers say "try again" for ever. The lifeline ends that.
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
    std::array<Pending, Staging::most_accesses> accesses_;
    std::vector<std::size_t> unposted_;
    std::size_t posted_ = 0;
    Handle<fid_cq> queue_;
    Handle<fid_av> addresses_;
    Handle<fid_mr> staging_handle_;
    Handle<fid_ep> endpoint_;
    void* staging_descriptor_ = nullptr;
    fi_addr_t peer_ = FI_ADDR_UNSPEC;
    int fd_ = -1;
    bool has_lent_ = false;
    CarrierEvents* events_ = nullptr;
};

}  // namespace

std::unique_ptr<Carrier> make_carrier(std::shared_ptr<Domain> domain) {
    return std::make_unique<OfiCarrier>(std::move(domain));
}

}  // namespace belay::detail::ofi
