#include "ucx_end.hpp"

#include <cstdlib>
#include <cstring>

namespace belay::bench {

namespace {

void require(ucs_status_t status, const char* call) {
    if (status != UCS_OK)
        throw std::runtime_error(fmt::format("{} failed with the status {}", call, int{status}));
}

}  // namespace

UcxEnd::UcxEnd(Arena& arena, std::string_view transport, std::size_t size, std::byte* memory) {
    setenv("UCX_TLS", transport == "shm" ? "posix,cma" : "tcp", 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AM;
    require(ucp_init(&features, nullptr, &context_), "ucp_init");
    ucp_worker_params_t threads{};
    threads.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    threads.thread_mode = UCS_THREAD_MODE_SINGLE;
    require(ucp_worker_create(context_, &threads, &worker_), "ucp_worker_create");

    ucp_am_handler_param_t handler{};
    handler.field_mask =
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = 1;
    handler.arg = this;
    handler.cb = [](void* self, const void*, std::size_t, void* data, std::size_t length,
                    const ucp_am_recv_param_t*) {
        auto& end = *static_cast<UcxEnd*>(self);
        if (end.consumes) consume({static_cast<const std::byte*>(data), length});
        ++end.active_messages_;
        return UCS_OK;
    };
    require(ucp_worker_set_am_recv_handler(worker_, &handler), "ucp_worker_set_am_recv_handler");

    ucp_mem_h handle{};
    source_ = map(size, memory, handle);
    inbox_ = memory != nullptr ? memory : map(size, nullptr, handle);
    ucp_address_t* address = nullptr;
    void* key = nullptr;
    std::size_t address_size = 0, key_size = 0;
    require(ucp_worker_get_address(worker_, &address, &address_size), "ucp_worker_get_address");
    require(ucp_rkey_pack(context_, handle, &key, &key_size), "ucp_rkey_pack");
    const std::string peer_address = arena.exchange({reinterpret_cast<const char*>(address), address_size});
    const std::string peer_key = arena.exchange({static_cast<const char*>(key), key_size});
    peer_inbox_ = std::stoull(arena.exchange(std::to_string(reinterpret_cast<std::uintptr_t>(inbox_))));

    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    peer.address = reinterpret_cast<const ucp_address_t*>(peer_address.data());
    require(ucp_ep_create(worker_, &peer, &endpoint_), "ucp_ep_create");
    require(ucp_ep_rkey_unpack(endpoint_, peer_key.data(), &key_), "ucp_ep_rkey_unpack");
    wait(ucp_ep_flush_nbx(endpoint_, &plain_));
    arena.meet([this] { progress(); });
}

std::byte* UcxEnd::map(std::size_t size, std::byte* memory, ucp_mem_h& handle) {
    ucp_mem_map_params_t request{};
    request.field_mask =
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    request.address = memory;
    request.length = size;
    request.flags = memory == nullptr ? UCP_MEM_MAP_ALLOCATE : 0;
    require(ucp_mem_map(context_, &request, &handle), "ucp_mem_map");
    ucp_mem_attr_t attributes{};
    attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    require(ucp_mem_query(handle, &attributes), "ucp_mem_query");
    return memory != nullptr ? memory : static_cast<std::byte*>(std::memset(attributes.address, 1, size));
}

void UcxEnd::wait(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return require(UCS_PTR_STATUS(request), "an operation");
    while (ucp_request_check_status(request) == UCS_INPROGRESS) progress();
    require(ucp_request_check_status(request), "an operation");
    ucp_request_free(request);
}

void UcxEnd::forget(ucs_status_ptr_t request) {
    UCS_PTR_IS_PTR(request) ? ucp_request_free(request) : require(UCS_PTR_STATUS(request), "an operation");
}

void UcxEnd::put(std::span<const Segment> segments) {
    for (const Segment& each : segments)
        forget(ucp_put_nbx(endpoint_, source_ + each.local_offset, each.size,
                           peer_inbox_ + each.remote_offset, key_, &plain_));
    wait(ucp_ep_flush_nbx(endpoint_, &plain_));
}

void UcxEnd::get(std::span<const Segment> segments) {
    for (const Segment& each : segments)
        forget(ucp_get_nbx(endpoint_, source_ + each.local_offset, each.size,
                           peer_inbox_ + each.remote_offset, key_, &plain_));
    wait(ucp_ep_flush_nbx(endpoint_, &plain_));
}

}  // namespace belay::bench
