// The functions of an endpoint, and what they demand of their caller.
#include "profiles/ofi/device.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <cstring>
#include <system_error>
#include <utility>

namespace belay::test::profile {

namespace {

// prov/efa/src/efa_user_info.c: a program that offers FI_MR_LOCAL is held to it.
bool lacks_descriptor(const Domain& domain, const void* descriptor, const void* start, std::size_t size) {
    const auto* first = static_cast<const char*>(start);
    return domain.needs_descriptors && std::ranges::none_of(domain.regions, [&](const auto& entry) {
               const std::span<char> memory = entry.second->memory;
               return entry.second == descriptor && first >= memory.data() &&
                      first + size <= memory.data() + memory.size();
           });
}

ssize_t post_send(fid_ep* handle, const void* memory, std::size_t size, void* descriptor, fi_addr_t peer,
                  void* context) {
    auto& endpoint = as<Endpoint>(handle);
    const std::lock_guard lock(endpoint.domain.mutex);
    if (lacks_descriptor(endpoint.domain, descriptor, memory, size)) return -FI_EINVAL;
    const std::string_view message(static_cast<const char*>(memory), size);
    return endpoint.post({.kind = Packet::send}, message.substr(endpoint.prefix), peer, nullptr, context);
}

ssize_t post_receive(fid_ep* handle, void* memory, std::size_t size, void* descriptor, fi_addr_t /*peer*/,
                     void* context) {
    auto& endpoint = as<Endpoint>(handle);
    const std::lock_guard lock(endpoint.domain.mutex);
    if (lacks_descriptor(endpoint.domain, descriptor, memory, size)) return -FI_EINVAL;
    endpoint.post_receive({static_cast<char*>(memory), size}, context);
    return 0;
}

template <Packet::Kind Kind>
ssize_t post_copy(fid_ep* handle, const fi_msg_rma* message, std::uint64_t /*flags*/) {
    auto& endpoint = as<Endpoint>(handle);
    const std::lock_guard lock(endpoint.domain.mutex);
    const auto [start, whole] = *message->msg_iov;
    // prov/efa/src/rdm/efa_rdm_ope.c of 1.22 takes the prefix off these too.
    if (lacks_descriptor(endpoint.domain, *message->desc, start, whole) || whole < endpoint.prefix)
        return -FI_EINVAL;
    char* memory = static_cast<char*>(start) + endpoint.prefix;
    if (const auto* region = static_cast<const Region*>(*message->desc))
        memory = region->bytes + (memory - region->memory.data());
    const std::size_t size = whole - endpoint.prefix;
    return endpoint.post(
        {.kind = Kind, .key = message->rma_iov->key, .address = message->rma_iov->addr, .size = size},
        {memory, Kind == Packet::write ? size : 0}, message->addr, memory, message->context);
}

ssize_t post_atomic(fid_ep* handle, const void* operand, std::size_t /*count*/, void* /*descriptor*/,
                    const void* expected, void* /*expected_descriptor*/, void* result,
                    void* /*result_descriptor*/, fi_addr_t peer, std::uint64_t address, std::uint64_t key,
                    fi_datatype /*type*/, fi_op operation, void* context) {
    auto& endpoint = as<Endpoint>(handle);
    const std::lock_guard lock(endpoint.domain.mutex);
    constexpr std::size_t size = sizeof(std::uint64_t);
    const std::string operands =
        std::string(static_cast<const char*>(operand), size).append(static_cast<const char*>(expected), size);
    const Packet::Kind kind = operation == FI_SUM ? Packet::fetch_add : Packet::compare_exchange;
    return endpoint.post({.kind = kind, .key = key, .address = address, .size = size}, operands, peer,
                         static_cast<char*>(result), context);
}

void fill_atomics(fi_ops_atomic& atomics) {
    atomics.compwrite = post_atomic;
    atomics.readwrite = [](fid_ep* handle, const void* operand, std::size_t count, void* descriptor,
                           void* result, void* result_descriptor, fi_addr_t peer, std::uint64_t address,
                           std::uint64_t key, fi_datatype type, fi_op operation, void* context) {
        return post_atomic(handle, operand, count, descriptor, operand, descriptor, result, result_descriptor,
                           peer, address, key, type, operation, context);
    };
    atomics.readwritevalid =
        atomics.compwritevalid = [](fid_ep*, fi_datatype, fi_op, std::size_t*) { return 0; };
}

int bind_to(fid* handle, fid* other, std::uint64_t /*flags*/) {
    auto& endpoint = as<Endpoint>(handle);
    const std::lock_guard lock(endpoint.domain.mutex);
    if (other->fclass == FI_CLASS_AV) endpoint.peers = &as<AddressVector>(other);
    if (other->fclass == FI_CLASS_EQ) endpoint.events = &as<EventQueue>(other);
    if (other->fclass == FI_CLASS_CQ)
        (endpoint.completions = &as<CompletionQueue>(other))->endpoint = &endpoint;
    return 0;
}

int close_endpoint(fid* handle) {
    auto& endpoint = as<Endpoint>(handle);
    std::unique_lock lock(endpoint.domain.mutex);
    // prov/cxi/src/cxip_ep.c
    const auto is_bound = [&](const auto& entry) { return entry.second->bound == &endpoint; };
    if (std::ranges::any_of(endpoint.domain.regions, is_bound)) return -FI_EBUSY;
    // prov/efa/src/rdm/efa_rdm_ep_fiops.c of 1.22 waits without a limit.
    if (endpoint.domain.model == Model::efa) endpoint.await_sends(lock);
    if (endpoint.completions != nullptr) endpoint.completions->endpoint = nullptr;
    lock.unlock();
    return destroy<Endpoint>(handle);
}

// include/rdma/fi_ext.h has the numbers of FI_OPT_EFA_EMULATED_READ and FI_OPT_EFA_EMULATED_WRITE.
int get_option(fid* handle, int /*level*/, int name, void* value, std::size_t* /*size*/) {
    const auto& endpoint = as<Endpoint>(handle);
    const int position = name + (0xefa << 16);
    if (endpoint.domain.model == Model::cxi || position < 1 || position > 2) return -FI_ENOPROTOOPT;
    *static_cast<bool*>(value) = !endpoint.performs(position == 1 ? Packet::read : Packet::write);
    return 0;
}

int get_name(fid* handle, void* name, std::size_t* size) {
    const Address& address = as<Endpoint>(handle).address;
    if (std::exchange(*size, address.size()) < address.size()) return -FI_ETOOSMALL;
    std::memcpy(name, address.data(), address.size());
    return 0;
}

}  // namespace

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** made, void* /*context*/) try {
    fid_ep& endpoint = *(*made = new Endpoint(as<Domain>(domain), *info));
    endpoint.fid.ops = table<fi_ops>([](fi_ops& any) {
        any.close = close_endpoint;
        any.bind = bind_to;
        any.control = [](fid*, int command, void*) { return command == FI_ENABLE ? 0 : -FI_ENOSYS; };
    });
    endpoint.ops = table<fi_ops_ep>([](fi_ops_ep& options) {
        options.getopt = get_option;
        // prov/efa/src/rdm/efa_rdm_ep_fiops.c has this option, and prov/cxi/src/cxip_ep.c does not.
        options.setopt = [](fid* handle, int, int name, const void*, std::size_t) {
            return name == FI_OPT_FI_HMEM_P2P && as<Endpoint>(handle).domain.model != Model::cxi
                       ? 0
                       : -FI_ENOPROTOOPT;
        };
    });
    endpoint.cm = table<fi_ops_cm>([](fi_ops_cm& names) { names.getname = get_name; });
    endpoint.msg = table<fi_ops_msg>([](fi_ops_msg& messages) {
        messages.send = post_send;
        messages.recv = post_receive;
    });
    endpoint.rma = table<fi_ops_rma>([](fi_ops_rma& copies) {
        copies.writemsg = post_copy<Packet::write>;
        copies.readmsg = post_copy<Packet::read>;
    });
    endpoint.atomic = table<fi_ops_atomic>(fill_atomics);
    return 0;
} catch (const std::system_error& error) {
    return -error.code().value();
}

}  // namespace belay::test::profile
