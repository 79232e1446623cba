// Stands between the `verbs` module and libibverbs. The data path does not go through symbols, so the table
// of operations is patched as a device is opened.
#include "profiles/verbs/genuine.hpp"
#include "profiles/verbs/profile.hpp"

#include <infiniband/verbs.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <thread>
#include <utility>

using namespace belay::test;

namespace {

using Windows = Profile::Windows;
using LargeInline = Profile::LargeInline;
using GpuMemory = Profile::GpuMemory;

struct Originals {
    ibv_context_ops operations;
    decltype(verbs_context::query_port) query_port;
} originals;

// The log's mutex guards these too.
auto& inline_sizes = *new std::map<const ibv_qp*, std::uint32_t>;
auto& backlogs = *new std::map<const ibv_cq*, std::deque<ibv_wc>>;

std::unique_lock<std::mutex> lock_log() {
    // A child that is forked while another thread has the mutex would wait for it for ever.
    [[maybe_unused]] static const int registered =
        pthread_atfork([] { device_log_mutex().lock(); }, [] { device_log_mutex().unlock(); },
                       [] { device_log_mutex().unlock(); });
    return std::unique_lock(device_log_mutex());
}

// On mlx5, each of the calls that use this is at least one command:
// drivers/infiniband/hw/mlx5/{mr,qp,cq,srq}.c.
void firmware_command() {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    const auto lock = lock_log();
    ++device_log().firmware_commands;
}

int before_pinning(std::size_t size) {
    firmware_command();
    auto lock = lock_log();
    const auto hook = device_log().before_pinning;
    lock.unlock();
    return hook ? hook(size) : 0;
}

std::nullptr_t refuse(int number) {
    errno = number;
    return nullptr;
}

// Does nvidia-peermem's job, for the stand-in for CUDA.
void* behind_gpu_address(void* address) {
    const std::unique_ptr<void, int (*)(void*)> driver(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD),
                                                       dlclose);
    void* const backing = driver ? dlsym(driver.get(), "stand_in_backing") : nullptr;
    return backing != nullptr ? reinterpret_cast<void* (*)(void*)>(backing)(address) : address;
}

ibv_mw* alloc_mw(ibv_pd* domain, ibv_mw_type type) {
    const Windows windows = current_profile().windows;
    if (windows == Windows::advertised_only || windows == Windows::none) return refuse(EOPNOTSUPP);
    firmware_command();
    return originals.operations.alloc_mw(domain, type);
}

int dealloc_mw(ibv_mw* window) {
    firmware_command();
    return originals.operations.dealloc_mw(window);
}

// Returns an errno if the device would refuse `request`, and otherwise logs it.
int vet(const ibv_qp& queue_pair, ibv_send_wr& request) {
    const Profile& profile = current_profile();
    DeviceLog& log = device_log();
    std::size_t size = 0;
    for (const ibv_sge& part : std::span(request.sg_list, static_cast<std::size_t>(request.num_sge)))
        size += part.length;
    if (profile.large_inline == LargeInline::ignored) request.send_flags &= ~unsigned{IBV_SEND_INLINE};
    if ((request.send_flags & IBV_SEND_INLINE) != 0 && size > inline_sizes[&queue_pair]) return EINVAL;
    switch (request.opcode) {
        case IBV_WR_BIND_MW:
            if (profile.windows != Windows::work) return EINVAL;
            if (request.bind_mw.bind_info.length > profile.longest_window) return EOPNOTSUPP;
            ++log.binds;
            break;
        case IBV_WR_LOCAL_INV: ++log.invalidations; break;
        case IBV_WR_ATOMIC_CMP_AND_SWP:
        case IBV_WR_ATOMIC_FETCH_AND_ADD: return profile.has_atomics ? 0 : EINVAL;
        case IBV_WR_RDMA_READ: log.bytes_read += size; break;
        case IBV_WR_RDMA_WRITE:
        case IBV_WR_RDMA_WRITE_WITH_IMM: log.bytes_written[queue_pair.qp_num] += size; break;
        default: log.bytes_sent += size;
    }
    return 0;
}

int post_send(ibv_qp* queue_pair, ibv_send_wr* first, ibv_send_wr** refused) {
    auto lock = lock_log();
    for (ibv_send_wr* request = first; request != nullptr; request = request->next) {
        *refused = request;
        if (const int status = vet(*queue_pair, *request)) return status;
    }
    lock.unlock();
    return originals.operations.post_send(queue_pair, first, refused);
}

int poll_cq(ibv_cq* queue, int most, ibv_wc* completions) {
    const auto lock = lock_log();
    if (device_log().withholds_completions) return 0;
    const auto backlog = backlogs.find(queue);
    if (backlog == backlogs.end()) return originals.operations.poll_cq(queue, most, completions);
    *completions = backlog->second.front();
    backlog->second.pop_front();
    if (backlog->second.empty()) backlogs.erase(backlog);
    return 1;
}

void clean_completions(ibv_cq* queue, std::uint32_t queue_pair) {
    const auto lock = lock_log();
    std::deque<ibv_wc>& backlog = backlogs[queue];
    for (ibv_wc completion{}; originals.operations.poll_cq(queue, 1, &completion) == 1;)
        backlog.push_back(completion);
    std::erase_if(backlog,
                  [queue_pair](const ibv_wc& completion) { return completion.qp_num == queue_pair; });
    if (backlog.empty()) backlogs.erase(queue);
}

int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes, std::size_t size) {
    const int status = originals.query_port(context, port, attributes, size);
    if (!current_profile().is_virtual_infiniband) return status;
    attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
    attributes->flags |= IBV_QPF_GRH_REQUIRED;
    attributes->pkey_tbl_len = 2;
    return status;
}

}  // namespace

ibv_context* ibv_open_device(ibv_device* device) {
    current_profile();
    ibv_context* const context = genuine<ibv_open_device>("ibv_open_device")(device);
    if (context == nullptr) return nullptr;
    verbs_context* const extended = verbs_get_ctx(context);
    static std::once_flag saved;
    std::call_once(saved, [&] { originals = {context->ops, extended->query_port}; });
    context->ops.alloc_mw = alloc_mw;
    context->ops.dealloc_mw = dealloc_mw;
    context->ops.post_send = post_send;
    context->ops.poll_cq = poll_cq;
    extended->query_port = query_port;
    return context;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
    const Profile& profile = current_profile();
    const int status = genuine<ibv_query_device>("ibv_query_device")(context, attributes);
    if (profile.windows == Windows::none)
        attributes->device_cap_flags &=
            ~unsigned{IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B};
    if (!profile.shares_receives) attributes->max_srq = attributes->max_srq_wr = 0;
    if (!profile.has_atomics) attributes->atomic_cap = IBV_ATOMIC_NONE;
    if (profile.vendor != 0) attributes->vendor_id = profile.vendor;
    attributes->max_mr_size = profile.longest_registration;
    attributes->max_sge = attributes->max_sge_rd = profile.scatter_entries;
    return status;
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port, int index, __be16* key) {
    if (index != 1 || !current_profile().is_virtual_infiniband)
        return genuine<ibv_query_pkey>("ibv_query_pkey")(context, port, index, key);
    *key = htobe16(Profile::second_partition);
    return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* address, std::size_t size, std::uint64_t iova,
                         unsigned access) {
    if (size > current_profile().longest_registration) return refuse(ENOMEM);
    if (current_profile().gpu_memory == GpuMemory::peer_memory) address = behind_gpu_address(address);
    if (const int status = before_pinning(size)) return refuse(status);
    // The test machine could not pin a server's worth, so only the start of such memory can be reached.
    const std::size_t pinned = size > (std::size_t{1} << 31) ? std::size_t{1} << 20 : size;
    ibv_mr* const memory =
        genuine<ibv_reg_mr_iova2>("ibv_reg_mr_iova2")(domain, address, pinned, iova, access);
    if (memory == nullptr) return nullptr;
    const auto lock = lock_log();
    device_log().registrations.push_back({size, access});
    device_log().bytes_registered += pinned;
    return memory;
}

// Soft-RoCE has no dma-buf. The stand-in for CUDA gives a file that says where the bytes are.
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, std::uint64_t offset, std::size_t size, std::uint64_t iova,
                          int file, int access) {
    struct {
        char* bytes;
        std::size_t size;
    } contents{};
    if (current_profile().gpu_memory != GpuMemory::dma_buf) return refuse(EOPNOTSUPP);
    // drivers/infiniband/core/uverbs_std_types_mr.c lists the flags that it takes.
    if ((access & IBV_ACCESS_MW_BIND) != 0 || pread(file, &contents, sizeof contents, 0) != sizeof contents ||
        offset + size > contents.size)
        return refuse(EINVAL);
    return ibv_reg_mr_iova2(domain, contents.bytes + offset, size, iova, static_cast<unsigned>(access));
}

int ibv_dereg_mr(ibv_mr* memory) {
    const std::size_t size = memory->length;
    int status = before_pinning(size);
    if (status == 0) status = genuine<ibv_dereg_mr>("ibv_dereg_mr")(memory);
    const auto lock = lock_log();
    if (status == 0) device_log().bytes_registered -= size;
    return status;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
    firmware_command();
    return genuine<ibv_alloc_pd>("ibv_alloc_pd")(context);
}

ibv_cq* ibv_create_cq(ibv_context* context, int depth, void* user, ibv_comp_channel* channel, int vector) {
    firmware_command();
    return genuine<ibv_create_cq>("ibv_create_cq")(context, depth, user, channel, vector);
}

int ibv_destroy_cq(ibv_cq* queue) {
    firmware_command();
    const auto lock = lock_log();
    backlogs.erase(queue);
    return genuine<ibv_destroy_cq>("ibv_destroy_cq")(queue);
}

ibv_srq* ibv_create_srq(ibv_pd* domain, ibv_srq_init_attr* attributes) {
    if (!current_profile().shares_receives) return refuse(EOPNOTSUPP);
    firmware_command();
    return genuine<ibv_create_srq>("ibv_create_srq")(domain, attributes);
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* attributes) {
    const Profile& profile = current_profile();
    const std::uint32_t asked = attributes->cap.max_inline_data,
                        granted = std::min(asked, profile.inline_size);
    if (asked > granted && profile.large_inline == LargeInline::refused) return refuse(EINVAL);
    if (attributes->cap.max_send_sge > static_cast<std::uint32_t>(profile.scatter_entries))
        return refuse(EINVAL);
    firmware_command();
    attributes->cap.max_inline_data = granted;
    ibv_qp* const queue_pair = genuine<ibv_create_qp>("ibv_create_qp")(domain, attributes);
    if (queue_pair == nullptr) return nullptr;
    attributes->cap.max_inline_data = profile.large_inline == LargeInline::ignored ? asked : granted;
    const auto lock = lock_log();
    inline_sizes[queue_pair] = granted;
    device_log().bytes_written[queue_pair->qp_num] =
        0;  // Posting must not allocate, as some tests count that.
    return queue_pair;
}

int ibv_modify_qp(ibv_qp* queue_pair, ibv_qp_attr* attributes, int mask) {
    firmware_command();
    ibv_qp_attr changed = *attributes;
    if (current_profile().is_virtual_infiniband) {
        if ((mask & IBV_QP_AV) != 0 && changed.ah_attr.is_global == 0) return EINVAL;
        const auto lock = lock_log();
        if ((mask & IBV_QP_PKEY_INDEX) != 0)
            device_log().partition_index = std::exchange(changed.pkey_index, 0);
    }
    return genuine<ibv_modify_qp>("ibv_modify_qp")(queue_pair, &changed, mask);
}

int ibv_destroy_qp(ibv_qp* queue_pair) {
    firmware_command();
    ibv_cq* const queue = queue_pair->recv_cq;
    const std::uint32_t number = queue_pair->qp_num;
    const int status = genuine<ibv_destroy_qp>("ibv_destroy_qp")(queue_pair);
    if (status == 0 && current_profile().cleans_completions) clean_completions(queue, number);
    return status;
}
