// The module's entry. Each identifier has an event channel of its own, so none has to outlive another.
#include "interop/verbs/cm_id.hpp"

#include "interop/verbs/rdmacm/errors.hpp"

#include <fcntl.h>

#include <algorithm>
#include <climits>

namespace belay::detail::verbs {

namespace {

struct DestroyId {
    void operator()(rdma_cm_id* id) const noexcept { rdma_destroy_id(id); }
};
using IdHandle = std::unique_ptr<rdma_cm_id, DestroyId>;

class EventChannel : Immovable {
public:
    EventChannel() : channel_(rdma_create_event_channel()) {
        if (const int number = errno; channel_ == nullptr) {
            if (number == ENODEV || number == ENOENT || number == ENOSYS)
                raise(Errc::unsupported, "librdmacm needs an RDMA device, and the kernel's rdma_ucm module");
            system_failure(Errc::unsupported, "cannot open /dev/infiniband/rdma_cm", number).raise();
        }
        // A forked child that kept the descriptor open would hide this process's death from the peer.
        descriptor_ = Descriptor(channel_->fd);
        channel_->fd = descriptor_.get();
        fcntl(channel_->fd, F_SETFL, fcntl(channel_->fd, F_GETFL) | O_NONBLOCK);
    }
    ~EventChannel() {
        channel_->fd = -1;  // The Descriptor closes it.
        rdma_destroy_event_channel(channel_);
    }
    rdma_event_channel* get() const noexcept { return channel_; }

private:
    rdma_event_channel* channel_;
    Descriptor descriptor_;
};

rdma_conn_param to_rdmacm(const CmParameters& ours, ConstBytes private_data) noexcept {
    rdma_conn_param parameters{};
    parameters.private_data = private_data.data();
    parameters.private_data_len = static_cast<std::uint8_t>(private_data.size());
    parameters.responder_resources = ours.responder_resources;
    parameters.initiator_depth = ours.initiator_depth;
    parameters.retry_count = ours.retry_count;
    parameters.rnr_retry_count = ours.rnr_retry_count;
    parameters.qp_num = ours.queue_pair;
    return parameters;
}

SocketAddress address_of(const sockaddr* address) noexcept {
    const std::size_t size = address->sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
    return {address, static_cast<socklen_t>(size)};
}

// librdmacm takes a mutable address, and only reads it.
sockaddr* raw(const SocketAddress* address) noexcept {
    return address != nullptr ? const_cast<sockaddr*>(address->get()) : nullptr;
}

class RdmacmId final : public CmId {
public:
    explicit RdmacmId(Loop& loop) : loop_(loop) {
        rdma_cm_id* id = nullptr;
        check(rdma_create_id(channel_->get(), &id, nullptr, RDMA_PS_TCP), "make an identifier");
        id_.reset(id);
    }
    RdmacmId(Loop& loop, IdHandle request) : loop_(loop), id_(std::move(request)) {
        check(rdma_migrate_id(id_.get(), channel_->get()), "take a request");
        note_addresses();
    }
    ~RdmacmId() override { stop(); }

    void start(std::function<void(CmEvent)> on_event) override {
        on_event_ = std::move(on_event);
        watch_.start(loop_.reactor(), channel_->get()->fd, EPOLLIN);
    }
    void stop() noexcept override {
        watch_.stop();
        if (std::exchange(connected_, false)) rdma_disconnect(id_.get());
        id_.reset();
        channel_.reset();
    }

    void listen(const SocketAddress& address, std::size_t backlog) override {
        if (rdma_bind_addr(id_.get(), raw(&address)) != 0 ||
            rdma_listen(id_.get(), static_cast<int>(std::min<std::size_t>(backlog, INT_MAX))) != 0) {
            const int number = errno;
            if (number == ENODEV) raise(Errc::refused, "no RDMA device has the address {}", address.host());
            system_failure(Errc::refused, fmt::format("cannot listen at {}", address.to_string()), number)
                .raise();
        }
        note_addresses();
    }
    void resolve(const SocketAddress* from, const SocketAddress& to, const Options& options) override {
        if (options.verbs.traffic_class) {
            auto value = static_cast<std::uint8_t>(*options.verbs.traffic_class);
            check(rdma_set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, sizeof value),
                  "set the traffic class");
        }
        peer = to;
        milliseconds_ = static_cast<int>(
            std::clamp<std::int64_t>(options.handshake_timeout / std::chrono::milliseconds(1), 1, INT_MAX));
        if (rdma_resolve_addr(id_.get(), raw(from), raw(&to), milliseconds_) != 0)
            no_route(errno, to).raise();
    }
    void connect(const CmParameters& ours, ConstBytes private_data) override {
        rdma_conn_param parameters = to_rdmacm(ours, private_data);
        check(rdma_connect(id_.get(), &parameters), "connect");
    }
    void confirm() override {
        check(rdma_establish(id_.get()), "confirm a connection");
        connected_ = true;
    }
    void accept(const CmParameters& ours, ConstBytes private_data) override {
        rdma_conn_param parameters = to_rdmacm(ours, private_data);
        check(rdma_accept(id_.get(), &parameters), "accept", Errc::refused);
    }
    // It fails if the confirmation has come meanwhile.
    void notify() noexcept override { rdma_notify(id_.get(), IBV_EVENT_COMM_EST); }
    void reject(ConstBytes private_data) noexcept override {
        rdma_reject(id_.get(), private_data.data(), static_cast<std::uint8_t>(private_data.size()));
    }

    VerbsOptions device() const override {
        return {.device = id_->verbs->device->name, .port = id_->port_num};
    }
    void describe_path(ibv_qp_attr& path) const override {
        const ibv_qp_attr sending = attributes_for(IBV_QPS_RTS);
        path = attributes_for(IBV_QPS_RTR);
        path.pkey_index = attributes_for(IBV_QPS_INIT).pkey_index;
        path.sq_psn = sending.sq_psn;
        path.max_rd_atomic = sending.max_rd_atomic;
    }

private:
    static void check(int status, const char* action, Errc code = Errc::device_error) {
        if (const int number = errno; status != 0)
            system_failure(code, fmt::format("librdmacm cannot {}", action), number).raise();
    }

    ibv_qp_attr attributes_for(ibv_qp_state state) const {
        ibv_qp_attr attributes{};
        attributes.qp_state = state;
        int mask = 0;
        // This call fails once the peer has given up.
        check(rdma_init_qp_attr(id_.get(), &attributes, &mask), "describe the path", Errc::refused);
        return attributes;
    }

    void note_addresses() noexcept {
        local = address_of(rdma_get_local_addr(id_.get()));
        peer = address_of(rdma_get_peer_addr(id_.get()));
    }

    void on_readable() {
        rdma_cm_event* taken = nullptr;
        if (rdma_get_cm_event(channel_->get(), &taken) != 0) return;
        // The event is copied and acknowledged first, since destroying its identifier would block until then.
        const rdma_cm_event event = *taken;
        std::vector<std::byte> data;
        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST || event.event == RDMA_CM_EVENT_CONNECT_RESPONSE ||
            (event.event == RDMA_CM_EVENT_REJECTED && event.status == rejected_by_program)) {
            const auto* first = static_cast<const std::byte*>(event.param.conn.private_data);
            data.assign(first, first + event.param.conn.private_data_len);
        }
        rdma_ack_cm_event(taken);

        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
            return on_request(IdHandle(event.id), std::move(data));
        // The first private data stays, as the user may hold a span of it when a rejection follows.
        if (peer_private_data.empty()) peer_private_data = std::move(data);
        switch (event.event) {
            case RDMA_CM_EVENT_ADDR_RESOLVED:
                note_addresses();
                if (rdma_resolve_route(id_.get(), milliseconds_) == 0) return;
                return on_event_({.kind = CmEvent::ended, .error = no_route(errno, peer)});
            case RDMA_CM_EVENT_ROUTE_RESOLVED: return on_event_({CmEvent::resolved});
            case RDMA_CM_EVENT_CONNECT_RESPONSE: return on_event_({CmEvent::accepted});
            case RDMA_CM_EVENT_ESTABLISHED: connected_ = true; return on_event_({CmEvent::established});
            default:
                if (const std::optional<Error> error = error_of(event.event, event.status, peer))
                    on_event_({.kind = CmEvent::ended, .error = *error});
        }
    }

    void on_request(IdHandle id, std::vector<std::byte> private_data) {
        std::unique_ptr<CmId> request;
        try {
            request = std::make_unique<RdmacmId>(loop_, std::move(id));
            request->peer_private_data = std::move(private_data);
        } catch (const Exception&) {
            return;  // No descriptor is left. Dropping the request has rejected it.
        }
        on_event_({.kind = CmEvent::requested, .request = std::move(request)});
    }

    Loop& loop_;
    std::optional<EventChannel> channel_{std::in_place};
    IdHandle id_;
    Watch watch_{[this](std::uint32_t) { on_readable(); }};
    std::function<void(CmEvent)> on_event_;
    int milliseconds_ = 0;
    bool connected_ = false;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API CmId* BELAY_MODULE_ENTRY(Loop& loop) { return new RdmacmId(loop); }

}  // namespace belay::detail::verbs
