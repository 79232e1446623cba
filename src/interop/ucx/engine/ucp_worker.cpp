// The `ucx` module's second entry.
#include "base/failure.hpp"
#include "drivers/ucx/worker.hpp"
#include "interop/ucx/engine/half_connected.hpp"
#include "interop/ucx/engine/socket_quarantine.hpp"
#include "interop/ucx/ucp.hpp"

#include <netinet/in.h>

#include <cstdlib>
#include <list>

namespace belay::detail::ucx {

namespace {

// UCX does not survive running out of descriptors, and does not say why.
constexpr std::size_t descriptors_per_context = 32;
constexpr std::size_t descriptors_per_endpoint = 8;
constexpr int most_rounds_to_idle = 64;

static_assert(sizeof(iovec) == sizeof(ucp_dt_iov_t) &&
              offsetof(iovec, iov_len) == offsetof(ucp_dt_iov_t, length));

Error error_of(ucs_status_t status) {
    if (status == UCS_ERR_CONNECTION_RESET)
        return {Errc::peer_lost, "the UCX peer has disconnected, or died"};
    if (status == UCS_ERR_REJECTED) return {Errc::refused, "the UCX peer rejected the request"};
    const bool lost = UCS_IS_LINK_ERROR(status) || UCS_IS_ENDPOINT_ERROR(status) ||
                      status == UCS_ERR_ENDPOINT_TIMEOUT || status == UCS_ERR_NOT_CONNECTED ||
                      status == UCS_ERR_UNREACHABLE || status == UCS_ERR_CANCELED;
    if (lost) return ucx_failure("reach the peer", status).with(Errc::peer_lost);
    const Error error = ucx_failure("perform the operation", status);
    return status == UCS_ERR_UNSUPPORTED ? error.with(Errc::unsupported) : error;
}

void report(Completion& done, ucs_status_t status) noexcept {
    if (status == UCS_OK) return done.on_complete(nullptr);
    const Error error = error_of(status);
    done.on_complete(&error);
}

// The callbacks of receives have one more argument, which says nothing that the probe did not.
template <class... Details>
void on_request_done(void* request, ucs_status_t status, Details... /*details*/, void* done) noexcept {
    ucp_request_free(request);
    report(*static_cast<Completion*>(done), status);
}

/// UCX calls back only for a request that did not finish within the call that returned `outcome`.
void track(ucs_status_ptr_t outcome, Completion& done) noexcept {
    if (!UCS_PTR_IS_PTR(outcome)) report(done, UCS_PTR_STATUS(outcome));
}

ucp_request_param_t calling_back(void* user_data) noexcept {
    ucp_request_param_t parameters{};
    parameters.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    parameters.memory_type = UCS_MEMORY_TYPE_HOST;
    parameters.user_data = user_data;
    parameters.cb.send = on_request_done<>;
    return parameters;
}

// When these versions abort the rendezvous of one contiguous buffer, they look for it in the registration
// cache, and crash as we have turned that off. A list of segments takes another path.
bool must_use_lists() noexcept {
    static const bool affected = !is_older_than(16) && is_older_than(22);
    return affected;
}

/// A buffer to receive into, as a list. It frees itself.
struct ListOfOne final : Completion {
    ListOfOne(Bytes memory, Completion& done) noexcept : segment{memory.data(), memory.size()}, done(done) {}
    void on_complete(const Error* error) noexcept override {
        const std::unique_ptr<ListOfOne> self(this);
        done.on_complete(error);
    }

    ucp_dt_iov_t segment;
    Completion& done;
};

/// The arguments of a send. They name no registration, since a rendezvous would give the peer its key, and
/// the pool's covers other buffers too.
struct SendArguments {
    SendArguments(Ucp::Segments data, Completion& done) noexcept : parameters(calling_back(&done)) {
        if (data.size() == 1 && !must_use_lists()) {
            buffer = data.front().iov_base;
            count = data.front().iov_len;
        } else if (!data.empty()) {
            buffer = data.data();
            count = data.size();
            parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
            parameters.datatype = ucp_dt_make_iov();
        }
    }

    ucp_request_param_t parameters;
    const void* buffer = nullptr;
    std::size_t count = 0;
};

ucp_atomic_op_t opcode_of(std::optional<api::Atomic> what) noexcept {
    if (what == api::Atomic::add) return UCP_ATOMIC_OP_ADD;
    if (what == api::Atomic::exchange) return UCP_ATOMIC_OP_SWAP;
    if (what == api::Atomic::bit_and) return UCP_ATOMIC_OP_AND;
    if (what == api::Atomic::bit_or) return UCP_ATOMIC_OP_OR;
    return what == api::Atomic::bit_xor ? UCP_ATOMIC_OP_XOR : UCP_ATOMIC_OP_CSWAP;
}

SocketAddress address_in(const sockaddr_storage& storage) noexcept {
    const socklen_t size = storage.ss_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
    return {reinterpret_cast<const sockaddr*>(&storage), size};
}

/// UCX is not told how long an address or a key is, so one that was cut short has to end in zeroes.
std::vector<std::byte> padded(ConstBytes bytes) {
    std::vector<std::byte> copy(bytes.begin(), bytes.end());
    copy.resize(bytes.size() + (4 * kibibyte));
    return copy;
}

bool uses_old_protocols(const UcxOptions& options) {
    const char* enabled = std::getenv("UCX_PROTO_ENABLE");
    for (const auto& [name, value] : options.settings) {
        if (name == "PROTO_ENABLE" || name == "UCX_PROTO_ENABLE") enabled = value.c_str();
    }
    if (enabled == nullptr) return is_older_than(16);
    return std::string_view("nN0").find(*enabled) != std::string_view::npos;
}

class UcpWorker final : public Ucp {
public:
    UcpWorker(const UcxOptions& options, WorkerEvents& events)
        : events_(events),
          uses_old_protocols_(uses_old_protocols(options)),
          context_(std::make_shared<Context>(Context::ForPlainPeers{}, options)),
          worker_(context_, SocketAddress()) {
        ucp_worker_attr_t attributes{};
        attributes.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
        check(ucp_worker_query(worker_.get(), &attributes), "describe its worker");
        max_am_header_ = attributes.max_am_header;
        // These versions look a handler up before they check its id, in a table that may be uninitialised.
        if (is_older_than(21)) {
            for (int id = UINT16_MAX; id >= 0; --id) set_am_handler(static_cast<std::uint16_t>(id), nullptr);
        }
    }

    std::size_t progress() noexcept override { return ucp_worker_progress(worker_.get()); }
    bool arm() noexcept override { return ucp_worker_arm(worker_.get()) == UCS_OK; }
    int fd() const noexcept override { return worker_.fd(); }
    std::vector<std::byte> address() const override { return worker_.address(); }
    std::size_t max_am_header() const noexcept override { return max_am_header_; }
    bool has_atomics_with_error_handling() const noexcept override { return uses_old_protocols_; }

    ucp_listener* listen(SocketAddress& address, ListenerEvents& events) override {
        require_spare_descriptors(descriptors_per_endpoint, "cannot listen with UCX");
        ucp_listener_params_t parameters{};
        parameters.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
        parameters.sockaddr = {address.get(), address.size()};
        parameters.conn_handler = {on_connection_request, &events};
        ucp_listener_h listener = nullptr;
        if (const ucs_status_t status = ucp_listener_create(worker_.get(), &parameters, &listener);
            status != UCS_OK)
            ucx_failure("listen on " + address.to_string(), status).with(Errc::refused).raise();
        address = address_of(listener).value_or(address);
        return listener;
    }

    void stop_listening(ucp_listener* listener) noexcept override {
        if (const std::optional<SocketAddress> address = address_of(listener))
            settle_half_connected_clients(*address);
        ucp_listener_destroy(listener);
    }

    ucp_ep* accept(ucp_listener* listener, ucp_conn_request* request, EndpointEvents& events) override {
        try {
            require_spare_descriptors(descriptors_per_endpoint, "cannot accept a UCX client");
        } catch (const Exception&) {
            reject(listener, request);
            throw;
        }
        ucp_ep_params_t parameters{};
        parameters.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
        parameters.conn_request = request;
        return create_endpoint(parameters, events, "accept the client");
    }

    void reject(ucp_listener* listener, ucp_conn_request* request) noexcept override {
        ucp_listener_reject(listener, request);
    }

    ucp_ep* connect(const SocketAddress& listener, api::ErrorHandling errors,
                    EndpointEvents& events) override {
        ucp_ep_params_t parameters = client_parameters(errors);
        parameters.field_mask |= UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
        parameters.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
        parameters.sockaddr = {listener.get(), listener.size()};
        return create_endpoint(parameters, events, "connect to " + listener.to_string());
    }

    ucp_ep* connect(ConstBytes worker_address, api::ErrorHandling errors, EndpointEvents& events) override {
        const std::vector<std::byte> address = padded(worker_address);
        ucp_ep_params_t parameters = client_parameters(errors);
        parameters.field_mask |= UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        parameters.address = reinterpret_cast<const ucp_address_t*>(address.data());
        return create_endpoint(parameters, events, "reach the peer");
    }

    void close(ucp_ep* endpoint, Completion& done) noexcept override {
        const ucp_request_param_t parameters = calling_back(&done);
        track(ucp_ep_close_nbx(endpoint, &parameters), done);
    }

    bool try_abort(ucp_ep* endpoint, Completion& done) noexcept override {
        run_deferred_callbacks();
        ucp_request_param_t parameters = calling_back(&done);
        parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
        ucs_status_ptr_t outcome = ucp_ep_close_nbx(endpoint, &parameters);
        // Only this refusal shows that a client chose to have no error handling.
        if (UCS_PTR_STATUS(outcome) == UCS_ERR_INVALID_PARAM) return false;
        track(outcome, done);
        return true;
    }

    void tag_send(ucp_ep* endpoint, Segments data, Tag tag, Completion& done) noexcept override {
        const SendArguments send(data, done);
        track(ucp_tag_send_nbx(endpoint, send.buffer, send.count, tag.value, &send.parameters), done);
    }

    void stream_send(ucp_ep* endpoint, Segments data, Completion& done) noexcept override {
        const SendArguments send(data, done);
        track(ucp_stream_send_nbx(endpoint, send.buffer, send.count, &send.parameters), done);
    }

    void am_send(ucp_ep* endpoint, std::uint16_t id, ConstBytes header, Segments data, api::AmOptions options,
                 Completion& done) noexcept override {
        SendArguments send(data, done);
        send.parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        if (options.reply) send.parameters.flags |= UCP_AM_SEND_FLAG_REPLY;
        if (options.protocol == api::Protocol::eager) send.parameters.flags |= UCP_AM_SEND_FLAG_EAGER;
        if (options.protocol == api::Protocol::rendezvous) send.parameters.flags |= UCP_AM_SEND_FLAG_RNDV;
        track(ucp_am_send_nbx(endpoint, id, header.data(), header.size(), send.buffer, send.count,
                              &send.parameters),
              done);
    }

    std::optional<ProbedMessage> probe() noexcept override {
        ucp_tag_recv_info_t info{};
        ucp_tag_message_h message = ucp_tag_probe_nb(worker_.get(), 0, 0, 1, &info);
        if (message == nullptr) return std::nullopt;
        return ProbedMessage{info.sender_tag, {MessageDescriptor::Kind::tagged, message, info.length}};
    }

    void am_register(std::uint16_t id) override {
        handlers_.push_back({&events_, id});
        set_am_handler(id, &handlers_.back());
    }

    void fetch(const MessageDescriptor& message, Bytes into, Completion& done) noexcept override {
        if (message.kind != MessageDescriptor::Kind::tagged && into.empty()) {
            // UCX 1.13 does not free the descriptor of a rendezvous that has no data to receive.
            drop(message);
            done.on_complete(nullptr);
        } else if (must_use_lists() && !into.empty()) {
            auto* const list = std::make_unique<ListOfOne>(into, done).release();
            receive(message, &list->segment, 1, ucp_dt_make_iov(), *list);
        } else {
            receive(message, into.data(), into.size(), ucp_dt_make_contig(1), done);
        }
    }

    void drop(const MessageDescriptor& message) noexcept override {
        if (message.kind == MessageDescriptor::Kind::active)
            return ucp_am_data_release(worker_.get(), message.handle);
        // A tagged message can only be received, so it is cut to no bytes.
        struct Ignore final : Completion {
            void on_complete(const Error* /*error*/) noexcept override {}
        };
        static Ignore ignore;
        fetch(message, {}, ignore);
    }

    std::size_t receive_stream(ucp_ep* endpoint, Bytes into, EndpointEvents& events) noexcept override {
        ucp_request_param_t parameters = calling_back(&events);
        parameters.cb.recv_stream = [](void* request, ucs_status_t status, std::size_t size, void* listener) {
            ucp_request_free(request);
            if (status == UCS_OK) static_cast<EndpointEvents*>(listener)->on_stream_received(size);
        };
        std::size_t size = 0;
        ucs_status_ptr_t outcome =
            ucp_stream_recv_nbx(endpoint, into.data(), into.size(), &size, &parameters);
        if (UCS_PTR_IS_ERR(outcome)) events.on_failure(error_of(UCS_PTR_STATUS(outcome)));
        return outcome == nullptr ? size : 0;
    }

    std::unique_ptr<MappedMemory> map(MemoryRange memory) override {
        struct Mapped final : MappedMemory {
            Context::Memory handle;
        };
        auto mapped = std::make_unique<Mapped>();
        mapped->handle =
            context_->map(memory, UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                                      UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE);
        void* packed = nullptr;
        std::size_t size = 0;
        check(ucp_rkey_pack(context_->get(), mapped->handle.get(), &packed, &size), "pack a key");
        const std::unique_ptr<void, decltype(&ucp_rkey_buffer_release)> owner(packed,
                                                                              ucp_rkey_buffer_release);
        mapped->packed_key.assign(static_cast<std::byte*>(packed), static_cast<std::byte*>(packed) + size);
        return mapped;
    }

    ucp_rkey* unpack_key(ucp_ep* endpoint, ConstBytes packed) override {
        ucp_rkey_h key = nullptr;
        if (const ucs_status_t status = ucp_ep_rkey_unpack(endpoint, padded(packed).data(), &key);
            status != UCS_OK)
            ucx_failure("unpack the key", status).with(Errc::invalid_argument).raise();
        return key;
    }

    void destroy_key(ucp_rkey* key) noexcept override { ucp_rkey_destroy(key); }

    void put(ucp_ep* endpoint, Region& region, Bytes local, std::uint64_t address, ucp_rkey* key,
             Completion& done) override {
        const ucp_request_param_t parameters = registered(region, done);
        track(ucp_put_nbx(endpoint, local.data(), local.size(), address, key, &parameters), done);
    }

    void get(ucp_ep* endpoint, Region& region, Bytes local, std::uint64_t address, ucp_rkey* key,
             Completion& done) override {
        const ucp_request_param_t parameters = registered(region, done);
        track(ucp_get_nbx(endpoint, local.data(), local.size(), address, key, &parameters), done);
    }

    void atomic(ucp_ep* endpoint, std::optional<api::Atomic> what, AtomicWords& words, std::uint64_t address,
                ucp_rkey* key, Completion& done) noexcept override {
        ucp_request_param_t parameters = calling_back(&done);
        parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        parameters.datatype = ucp_dt_make_contig(sizeof words.operand);
        parameters.reply_buffer = &words.result;
        track(ucp_atomic_op_nbx(endpoint, opcode_of(what), &words.operand, 1, address, key, &parameters),
              done);
    }

    void flush(ucp_ep* endpoint, Completion& done) noexcept override {
        const ucp_request_param_t parameters = calling_back(&done);
        track(ucp_ep_flush_nbx(endpoint, &parameters), done);
    }

    void flush_worker(Completion& done) noexcept override {
        const ucp_request_param_t parameters = calling_back(&done);
        track(ucp_worker_flush_nbx(worker_.get(), &parameters), done);
    }

private:
    /// UCX does not tell a handler which id it was called for.
    struct Handler {
        WorkerEvents* events;
        std::uint16_t id;
    };

    void set_am_handler(std::uint16_t id, Handler* handler) {
        ucp_am_handler_param_t parameters{};
        parameters.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                                UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
        parameters.id = id;
        parameters.flags = UCP_AM_FLAG_WHOLE_MSG;
        parameters.cb = handler != nullptr ? on_active_message : nullptr;
        parameters.arg = handler;
        check(ucp_worker_set_am_recv_handler(worker_.get(), &parameters), "receive active messages");
    }

    // A flush may be about to go on from a callback, which UCX would run even after freeing its endpoint.
    // Such a callback does not count as work, so it takes two idle rounds to know that none is left.
    void run_deferred_callbacks() noexcept {
        for (int round = 0, idle = 0; round < most_rounds_to_idle && idle < 2; ++round)
            idle = progress() == 0 ? idle + 1 : 0;
    }

    static ucp_ep_params_t client_parameters(api::ErrorHandling errors) {
        require_spare_descriptors(descriptors_per_endpoint, "cannot connect with UCX");
        ucp_ep_params_t parameters{};
        parameters.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
        parameters.err_mode =
            errors == api::ErrorHandling::peer ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE;
        return parameters;
    }

    ucp_ep* create_endpoint(ucp_ep_params_t parameters, EndpointEvents& events, std::string_view action) {
        parameters.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER;
        parameters.err_handler.arg = &events;
        parameters.err_handler.cb = [](void* listener, ucp_ep_h, ucs_status_t status) {
            static_cast<EndpointEvents*>(listener)->on_failure(error_of(status));
        };
        ucp_ep_h endpoint = nullptr;
        if (const ucs_status_t status = ucp_ep_create(worker_.get(), &parameters, &endpoint);
            status != UCS_OK)
            ucx_failure(action, status).with(Errc::refused).raise();
        return endpoint;
    }

    ucp_request_param_t registered(Region& region, Completion& done) {
        ucp_request_param_t parameters = calling_back(&done);
        parameters.memh = context_->registration_of(region);
        if (parameters.memh != nullptr) parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        return parameters;
    }

    void receive(const MessageDescriptor& message, void* into, std::size_t count, ucp_datatype_t type,
                 Completion& done) noexcept {
        ucp_request_param_t parameters = calling_back(&done);
        parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        parameters.datatype = type;
        if (message.kind == MessageDescriptor::Kind::tagged) {
            parameters.cb.recv = on_request_done<const ucp_tag_recv_info_t*>;
            auto* const handle = static_cast<ucp_tag_message_h>(message.handle);
            track(ucp_tag_msg_recv_nbx(worker_.get(), into, count, handle, &parameters), done);
        } else {
            parameters.cb.recv_am = on_request_done<std::size_t>;
            track(ucp_am_recv_data_nbx(worker_.get(), message.handle, into, count, &parameters), done);
        }
    }

    static std::optional<SocketAddress> address_of(ucp_listener* listener) noexcept {
        ucp_listener_attr_t attributes{};
        attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
        if (ucp_listener_query(listener, &attributes) != UCS_OK) return std::nullopt;
        return address_in(attributes.sockaddr);
    }

    static void on_connection_request(ucp_conn_request_h request, void* events) {
        ucp_conn_request_attr_t attributes{};
        attributes.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR;
        const bool known = ucp_conn_request_query(request, &attributes) == UCS_OK;
        static_cast<ListenerEvents*>(events)->on_request(
            request, known ? address_in(attributes.client_address) : SocketAddress());
    }

    static ucs_status_t on_active_message(void* argument, const void* header, std::size_t header_size,
                                          void* data, std::size_t size, const ucp_am_recv_param_t* details) {
        const Handler& handler = *static_cast<Handler*>(argument);
        const bool has_sender = (details->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0;
        ArrivedMessage message{.id = handler.id,
                               .header = {static_cast<const std::byte*>(header), header_size},
                               .eager_data = {},
                               .rendezvous = {},
                               .sender = has_sender ? details->reply_ep : nullptr};
        if ((details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
            message.rendezvous = MessageDescriptor{MessageDescriptor::Kind::active, data, size};
        } else {
            message.eager_data = {static_cast<const std::byte*>(data), size};
        }
        return handler.events->on_active_message(message) ? UCS_INPROGRESS : UCS_OK;
    }

    WorkerEvents& events_;
    const bool uses_old_protocols_;
    std::list<Handler> handlers_;
    std::shared_ptr<Context> context_;
    SocketQuarantine quarantine_;
    Worker worker_;
    std::size_t max_am_header_ = 0;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API Ucp* BELAY_API_ENTRY(const UcxOptions& options, WorkerEvents& events) {
    require_spare_descriptors(descriptors_per_context, "cannot start UCX");
    return new UcpWorker(options, events);
}

}  // namespace belay::detail::ucx
