// The module's entry. Each identifier has an event channel of its own, so none has to outlive another.
#include "interop/verbs/rendezvous.hpp"

#include "base/failure.hpp"
#include "interop/verbs/rdmacm/events.hpp"
#include "runtime/loop.hpp"

#include <algorithm>
#include <climits>

namespace belay::detail::verbs {

namespace {

rdma_conn_param parameters_for(const Terms& terms, ConstBytes private_data) noexcept {
    rdma_conn_param parameters{};
    parameters.private_data = private_data.data();
    parameters.private_data_len = static_cast<std::uint8_t>(private_data.size());
    parameters.responder_resources = terms.reads_accepted;
    parameters.initiator_depth = terms.reads_sent;
    parameters.retry_count = terms.retry_count;
    parameters.rnr_retry_count = terms.rnr_retry_count;
    parameters.qp_num = terms.queue_pair;
    return parameters;
}

// librdmacm only reads it.
sockaddr* raw(const SocketAddress* address) noexcept {
    return address != nullptr ? const_cast<sockaddr*>(address->get()) : nullptr;
}

class CmRendezvous final : public Rendezvous {
public:
    explicit CmRendezvous(Loop& loop) : loop_(loop) {
        rdma_cm_id* id = nullptr;
        check(rdma_create_id(channel_->get(), &id, nullptr, RDMA_PS_TCP), "make an identifier");
        id_.reset(id);
    }
    CmRendezvous(Loop& loop, CmId request, std::vector<std::byte> private_data)
        : loop_(loop), id_(std::move(request)), private_data_(std::move(private_data)) {
        check(rdma_migrate_id(id_.get(), channel_->get()), "take a request");
        note_addresses();
    }
    ~CmRendezvous() override { stop(); }

    void start(std::function<void(News)> on_news) override {
        on_news_ = std::move(on_news);
        watch_.start(loop_.reactor(), channel_->get()->fd, EPOLLIN);
    }
    void stop() noexcept override {
        watch_.stop();
        if (std::exchange(connected_, false)) rdma_disconnect(id_.get());
        id_.reset();
        channel_.reset();
    }

    void listen(const SocketAddress& local, std::size_t backlog) override {
        if (rdma_bind_addr(id_.get(), raw(&local)) != 0 ||
            rdma_listen(id_.get(), static_cast<int>(std::min<std::size_t>(backlog, INT_MAX))) != 0) {
            const int number = errno;
            if (number == ENODEV)
                failure(Errc::refused, "no RDMA device has the address {}", local.host()).raise();
            system_failure(Errc::refused, fmt::format("cannot listen at {}", local.to_string()), number)
                .raise();
        }
        note_addresses();
    }
    void set_traffic_class(std::uint8_t traffic_class) override {
        check(rdma_set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
                              sizeof traffic_class),
              "set the traffic class");
    }
    void resolve(const SocketAddress* local, const SocketAddress& peer, Duration limit) override {
        peer_ = peer;
        milliseconds_ =
            static_cast<int>(std::clamp<std::int64_t>(limit / std::chrono::milliseconds(1), 1, INT_MAX));
        if (rdma_resolve_addr(id_.get(), raw(local), raw(&peer), milliseconds_) != 0)
            no_route(errno, peer).raise();
    }
    void connect(const Terms& terms, ConstBytes private_data) override {
        rdma_conn_param parameters = parameters_for(terms, private_data);
        check(rdma_connect(id_.get(), &parameters), "connect");
    }
    void confirm() override {
        check(rdma_establish(id_.get()), "confirm a connection");
        connected_ = true;
    }
    void accept(const Terms& terms, ConstBytes private_data) override {
        rdma_conn_param parameters = parameters_for(terms, private_data);
        check(rdma_accept(id_.get(), &parameters), "accept", Errc::refused);
    }
    void reject(ConstBytes private_data) noexcept override {
        rdma_reject(id_.get(), private_data.data(), static_cast<std::uint8_t>(private_data.size()));
    }

    const SocketAddress& local() const noexcept override { return local_; }
    const SocketAddress& peer() const noexcept override { return peer_; }
    ConstBytes private_data() const noexcept override { return private_data_; }
    std::string device() const override { return id_->verbs->device->name; }
    unsigned port() const noexcept override { return id_->port_num; }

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
        // It fails once the peer has given up.
        check(rdma_init_qp_attr(id_.get(), &attributes, &mask), "describe the path", Errc::refused);
        return attributes;
    }

    void note_addresses() noexcept {
        local_ = address_of(rdma_get_local_addr(id_.get()));
        peer_ = address_of(rdma_get_peer_addr(id_.get()));
    }

    void on_readable() {
        std::optional<CmEvent> event = channel_->take_event();
        if (!event) return;
        if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) return on_request(*event);
        // The first stays, as the user may hold a span of it when the peer gives up with a rejection.
        if (private_data_.empty()) private_data_ = std::move(event->private_data);
        switch (event->type) {
            case RDMA_CM_EVENT_ADDR_RESOLVED:
                note_addresses();
                if (rdma_resolve_route(id_.get(), milliseconds_) == 0) return;
                return on_news_({.kind = News::ended, .error = no_route(errno, peer_)});
            case RDMA_CM_EVENT_ROUTE_RESOLVED: return on_news_({News::resolved});
            case RDMA_CM_EVENT_CONNECT_RESPONSE: return on_news_({News::accepted});
            case RDMA_CM_EVENT_ESTABLISHED: connected_ = true; return on_news_({News::established});
            default:
                if (const std::optional<Error> error = ending(*event, peer_))
                    on_news_({.kind = News::ended, .error = *error});
        }
    }

    void on_request(CmEvent& event) {
        std::unique_ptr<Rendezvous> request;
        try {
            request = std::make_unique<CmRendezvous>(loop_, std::move(event.request),
                                                     std::move(event.private_data));
        } catch (const Exception&) {
            return;  // Out of descriptors. Dropping the request has rejected it.
        }
        on_news_({.kind = News::requested, .request = std::move(request)});
    }

    Loop& loop_;
    std::optional<EventChannel> channel_{std::in_place};
    CmId id_;
    Watch watch_{[this](std::uint32_t) { on_readable(); }};
    std::function<void(News)> on_news_;
    SocketAddress local_, peer_;
    std::vector<std::byte> private_data_;
    int milliseconds_ = 0;
    bool connected_ = false;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API const RdmacmModule* BELAY_MODULE_ENTRY() {
    static constexpr RdmacmModule module{
        [](Loop& loop) -> std::unique_ptr<Rendezvous> { return std::make_unique<CmRendezvous>(loop); }};
    return &module;
}

}  // namespace belay::detail::verbs
