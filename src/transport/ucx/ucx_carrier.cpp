#include "transport/ucx/ucx_carrier.hpp"

#include "base/failure.hpp"
#include "drivers/ucx/worker.hpp"
#include "transport/framing.hpp"

#include <numeric>

namespace belay::detail::ucx {

namespace {

constexpr unsigned packet_message = 1;
constexpr std::size_t device_packet_size = (8 * kibibyte) - room_for_headers;
constexpr std::size_t extents_per_flush = 16;
constexpr int most_rounds_to_close = 1000;

CarrierTraits traits_of(const Context& context) {
    CarrierTraits traits{.library = fmt::format("UCX {}", ucp_get_version_string()),
                         .lanes = "TCP",
                         .devices = context.rdma_ports()};
    traits.survives_initiator = !traits.devices.empty();  // Over TCP, UCX aborts if it cannot answer.
    traits.over_socket = traits.devices.empty();
    traits.rail.max_request_extents = extents_per_flush;
    if (traits.over_socket) return traits;
    // UCX always asks a device for write access, which the kernel refuses for read-only pages.
    traits.rail.reaches_read_only_memory = false;
    traits.lanes = "RDMA";
    traits.needs_nudges = true;
    // Over several devices, UCX does not say which performs atomics. Its newer protocols, the default from
    // 1.16 on, answer one by failing the endpoint.
    traits.has_atomics = traits.devices.size() == 1 && is_older_than(16);
    traits.atomic_domain = atomic_domain_named("ucx " + traits.devices.front());
    return traits;
}

struct Window final : OpenWindow {
    bool close() noexcept override { return Context::try_unmap(memory); }
    Context::Memory memory;
};

class Key final : public RemoteKey, public ListNode<Key> {
public:
    Key(std::uint64_t address, bool has_atomics, ucp_rkey_h handle) noexcept
        : RemoteKey(address, has_atomics), handle_(handle) {}
    ~Key() override { destroy(); }

    ucp_rkey_h get() const noexcept { return handle_; }
    void destroy() noexcept {
        if (linked() && !fork_guard_.inherited()) ucp_rkey_destroy(handle_);
        unlink();
    }

private:
    ucp_rkey_h handle_;
    ForkGuard fork_guard_;
};

/// A worker with one endpoint, since only destroying a worker stops a transfer.
class UcxCarrier final : public Carrier {
public:
    UcxCarrier(std::shared_ptr<Context> context, const SocketAddress& local)
        : Carrier(traits_of(*context),
                  context->rdma_ports().empty() ? Staging::socket_packet_size : device_packet_size),
          context_(std::move(context)),
          worker_(std::in_place, context_, local),
          free_slots_(Staging::receive_slots) {
        std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
    }

    Blob address() const override { return worker_->address(); }

    void connect(ConstBytes address, CarrierEvents& events) override {
        events_ = &events;
        ucp_am_handler_param_t handler{};
        handler.field_mask =
            UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
        handler.id = packet_message;
        handler.cb = on_message;
        handler.arg = this;
        check(ucp_worker_set_am_recv_handler(worker_->get(), &handler), "receive messages");

        // Both ends make an endpoint. If UCX 1.13 makes one itself, it aborts when the peer goes.
        const auto on_error = [](void* self, ucp_ep_h, ucs_status_t status) {
            static_cast<UcxCarrier*>(self)->fail(status);
        };
        endpoint_ = worker_->connect(address, {on_error, this});
    }

    bool close() noexcept override {
        // On a device, a forced close fails the queue pair twice, and UCX aborts if it hears of both.
        if (endpoint_ != nullptr && traits_.devices.empty()) {
            ucp_request_param_t parameters{};
            parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
            parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
            ucs_status_ptr_t closing = ucp_ep_close_nbx(endpoint_, &parameters);
            const auto closed = [&] {
                return !UCS_PTR_IS_PTR(closing) || ucp_request_check_status(closing) != UCS_INPROGRESS;
            };
            for (int round = 0; round < most_rounds_to_close && (!closed() || outstanding_ > 0); ++round)
                ucp_worker_progress(worker_->get());
            if (UCS_PTR_IS_PTR(closing)) ucp_request_free(closing);
        }
        while (!keys_.empty()) keys_.front().destroy();
        worker_.reset();
        return true;
    }

    bool send(std::size_t slot, std::size_t size) noexcept override {
        sends_[slot] = {this, &CarrierEvents::on_sent, slot};
        ucp_request_param_t parameters = calling(sends_[slot]);
        parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        parameters.flags = UCP_AM_SEND_FLAG_EAGER;  // A rendezvous does not survive its sender's death.
        track(sends_[slot], ucp_am_send_nbx(endpoint_, packet_message, nullptr, 0,
                                            staging().send_slot(slot).data(), size, &parameters));
        if (sends_[slot].unfinished == 0) events_->on_sent(slot);
        return true;
    }

    bool send_at_once(ConstBytes front, ConstBytes rest) noexcept override {
        ucp_request_param_t parameters{};
        parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
        parameters.flags = UCP_AM_SEND_FLAG_EAGER;
        ucs_status_ptr_t outcome = ucp_am_send_nbx(endpoint_, packet_message, front.data(), front.size(),
                                                   rest.data(), rest.size(), &parameters);
        const ucs_status_t status = UCS_PTR_STATUS(outcome);
        if (status != UCS_OK && status != UCS_ERR_NO_RESOURCE) fail(status);
        return status != UCS_ERR_NO_RESOURCE;
    }

    Started post(std::size_t index, const RailRequest& request) override {
        Callback& callback = requests_[index] = {this, &CarrierEvents::on_request_done, index};
        is_atomic(request.verb) ? post_atomic(callback, request) : post_copies(callback, request);
        return callback.unfinished == 0 ? Started::done : Started::pending;
    }

    void receive_again(std::size_t slot) noexcept override { free_slots_.push_back(slot); }
    void free_receive_pages() noexcept override {
        for (const std::size_t slot : free_slots_) Staging::free_pages(staging().receive_slot(slot));
    }
    bool progress() noexcept override { return ucp_worker_progress(worker_->get()) != 0; }
    Sleep prepare_to_sleep() noexcept override {
        // On some devices, arming ignores completions that are queued already.
        if (ucp_worker_arm(worker_->get()) != UCS_OK || progress()) return Sleep::not_yet;
        // Work that waits for UCX's own wire-up goes on from callbacks that no descriptor announces.
        return outstanding_ > 0 ? Sleep::on_timer : Sleep::on_descriptor;
    }
    int fd() const noexcept override { return worker_ ? worker_->fd() : -1; }

    std::unique_ptr<OpenWindow> open_window(MemoryRange memory, const Gpu* /*gpu*/, Access access) override {
        unsigned protection = UCP_MEM_MAP_PROT_LOCAL_READ;
        if (access != Access::write) protection |= UCP_MEM_MAP_PROT_REMOTE_READ;
        if (access != Access::read)
            protection |= UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE;
        auto window = std::make_unique<Window>();
        window->memory = context_->map(memory, protection);

        void* packed = nullptr;
        std::size_t size = 0;
        check(ucp_rkey_pack(context_->get(), window->memory.get(), &packed, &size), "pack a key");
        const std::unique_ptr<void, decltype(&ucp_rkey_buffer_release)> owner(packed,
                                                                              ucp_rkey_buffer_release);
        if (size > window->key.bytes.size())
            raise(Errc::unsupported, "UCX's key for these devices is too long");
        window->key.address = number_of(memory.start);
        window->key.size = static_cast<std::uint8_t>(size);
        std::memcpy(window->key.bytes.data(), packed, size);
        return window;
    }

    std::unique_ptr<RemoteKey> import_key(const CarrierKey& key) override {
        ucp_rkey_h handle = nullptr;
        if (!context_->has_one_sided() || ucp_ep_rkey_unpack(endpoint_, key.bytes.data(), &handle) != UCS_OK)
            return nullptr;
        auto imported = std::make_unique<Key>(key.address, traits_.has_atomics, handle);
        keys_.push_back(*imported);
        return imported;
    }

private:
    /// The event that follows when all of some UCX requests have succeeded.
    struct Callback {
        UcxCarrier* carrier = nullptr;
        void (CarrierEvents::*event)(std::size_t) noexcept = nullptr;
        std::size_t index = 0;
        std::size_t unfinished = 0;  // A request that fails never finishes.
    };

    static ucp_request_param_t calling(Callback& callback) noexcept {
        ucp_request_param_t parameters{};
        parameters.op_attr_mask =
            UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
        parameters.memory_type = UCS_MEMORY_TYPE_HOST;
        parameters.user_data = &callback;
        parameters.cb.send = [](void* request, ucs_status_t status, void* data) {
            Callback& self = *static_cast<Callback*>(data);
            --self.carrier->outstanding_;
            ucp_request_free(request);
            if (status != UCS_OK) return self.carrier->fail(status);
            if (--self.unfinished == 0) (self.carrier->events_->*self.event)(self.index);
        };
        return parameters;
    }

    void track(Callback& callback, ucs_status_ptr_t request) noexcept {
        if (request != nullptr) ++callback.unfinished;
        if (UCS_PTR_IS_ERR(request)) fail(UCS_PTR_STATUS(request));
        if (UCS_PTR_IS_PTR(request)) ++outstanding_;
    }

    void post_copies(Callback& callback, const RailRequest& request) {
        ucp_rkey_h key = static_cast<const Key*>(request.key)->get();
        const ucp_request_param_t flush = calling(callback);
        ucp_request_param_t parameters = flush;
        parameters.memh = context_->registration_of(*request.region);
        if (parameters.memh != nullptr) parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        const bool writes = request.verb == Verb::write;
        ++callback.unfinished;  // An earlier part may finish while a later one is being posted.
        for (const auto [local, offset, size] : request.extents) {
            const std::uint64_t remote = request.key->address + offset;
            track(callback,
                  writes ? ucp_put_nbx(endpoint_, opaque_pointer(local), size, remote, key, &parameters)
                         : ucp_get_nbx(endpoint_, opaque_pointer(local), size, remote, key, &parameters));
        }
        // A put is complete when its source is free. Only a flush says that it has landed.
        if (writes) track(callback, ucp_ep_flush_nbx(endpoint_, &flush));
        --callback.unfinished;
    }

    void post_atomic(Callback& callback, const RailRequest& request) noexcept {
        Staging::Words& words = staging().words(callback.index);
        words.previous = words.desired;  // UCX looks for the desired value in the reply buffer.
        ucp_request_param_t parameters = calling(callback);
        parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        parameters.datatype = ucp_dt_make_contig(sizeof words.operand);
        parameters.reply_buffer = &words.previous;
        track(callback,
              ucp_atomic_op_nbx(endpoint_,
                                request.verb == Verb::fetch_add ? UCP_ATOMIC_OP_ADD : UCP_ATOMIC_OP_CSWAP,
                                &words.operand, 1, request.key->address + request.extents.front().remote,
                                static_cast<const Key*>(request.key)->get(), &parameters));
    }

    static ucs_status_t on_message(void* argument, const void* front, std::size_t front_size, void* rest,
                                   std::size_t rest_size, const ucp_am_recv_param_t* parameters) {
        auto& self = *static_cast<UcxCarrier*>(argument);
        if ((parameters->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0 ||
            !fits(front_size, rest_size, self.staging().packet_size()))
            return UCS_OK;
        // A packet keeps its slot only if it had credit, so there is always one to spare.
        const std::size_t slot = self.free_slots_.back();
        copy_frame(self.staging().receive_slot(slot).data(),
                   {static_cast<const std::byte*>(front), front_size},
                   ConstBytes(static_cast<const std::byte*>(rest), rest_size));
        if (self.events_->on_received(slot, front_size + rest_size)) self.free_slots_.pop_back();
        return UCS_OK;
    }

    void fail(ucs_status_t status) noexcept {
        events_->on_failure(ucx_failure("reach the peer", status).with(Errc::peer_lost));
    }

    std::shared_ptr<Context> context_;
    std::optional<Worker> worker_;
    ucp_ep_h endpoint_ = nullptr;
    CarrierEvents* events_ = nullptr;
    std::vector<std::size_t> free_slots_;
    std::array<Callback, Staging::send_slots> sends_{};
    std::array<Callback, Staging::max_requests> requests_{};
    std::size_t outstanding_ = 0;
    List<Key> keys_;
};

}  // namespace

std::unique_ptr<Carrier> make_carrier(std::shared_ptr<Context> context, const SocketAddress& local) {
    return std::make_unique<UcxCarrier>(std::move(context), local);
}

}  // namespace belay::detail::ucx
