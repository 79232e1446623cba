#include "raw_verbs.hpp"

#include <arpa/inet.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string>
#include <system_error>

namespace belay::bench {

namespace {

constexpr int remote_writes = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

void require(int status, const char* call) {
    if (status != 0) throw std::system_error(status, std::generic_category(), call);
}

template <class Handle>
Handle* made(Handle* handle, const char* call) {
    require(handle == nullptr ? errno : 0, call);
    return handle;
}

ibv_gid_entry gid_of(ibv_context* device, const std::string& address) {
    ibv_gid wanted{};
    inet_pton(AF_INET6, ("::ffff:" + address).c_str(), &wanted);
    std::array<ibv_gid_entry, 256> table{};
    const ssize_t count = ibv_query_gid_table(device, table.data(), table.size(), 0);
    for (ssize_t i = 0; i < count; ++i) {
        if (std::memcmp(table[i].gid.raw, wanted.raw, sizeof wanted.raw) == 0) return table[i];
    }
    throw std::invalid_argument(address + " is no IPv4 address of a RoCE port");
}

ibv_qp* create_queue_pair(ibv_pd* domain, ibv_cq* completions, std::uint32_t depth) {
    ibv_qp_init_attr shape{};
    shape.send_cq = shape.recv_cq = completions;
    shape.cap = {depth, depth, 1, 1, sizeof(std::uint64_t)};
    shape.qp_type = IBV_QPT_RC;
    return made(ibv_create_qp(domain, &shape), "ibv_create_qp");
}

void connect_to(ibv_qp* queue_pair, const ibv_qp* peer, const ibv_gid_entry& gid) {
    ibv_qp_attr path{};
    path.port_num = path.ah_attr.port_num = static_cast<std::uint8_t>(gid.port_num);
    path.qp_access_flags = remote_writes;
    path.path_mtu = IBV_MTU_1024;
    path.dest_qp_num = peer->qp_num;
    path.ah_attr.is_global = 1;
    path.ah_attr.grh = {gid.gid, 0, static_cast<std::uint8_t>(gid.gid_index), 1, 0};
    path.timeout = 18;
    path.retry_cnt = path.rnr_retry = 7;
    const auto move_to = [&](ibv_qp_state state, int fields) {
        path.qp_state = state;
        require(ibv_modify_qp(queue_pair, &path, IBV_QP_STATE | fields), "ibv_modify_qp");
    };
    move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    move_to(IBV_QPS_RTS,
            IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

}  // namespace

RawLoop::RawLoop(ibv_context* device, const char* address, std::size_t longest_burst)
    : words_(longest_burst + 1),
      domain_(made(ibv_alloc_pd(device), "ibv_alloc_pd")),
      memory_(made(ibv_reg_mr(domain_.get(), words_.data(), words_.size() * sizeof words_[0], remote_writes),
                   "ibv_reg_mr")),
      area_memory_(made(ibv_reg_mr(domain_.get(), area_.data(), area_.size(), remote_writes), "ibv_reg_mr")),
      completions_(
          made(ibv_create_cq(device, static_cast<int>(words_.size()), nullptr, nullptr, 0), "ibv_create_cq")),
      sender_(create_queue_pair(domain_.get(), completions_.get(), longest_burst)),
      receiver_(create_queue_pair(domain_.get(), completions_.get(), longest_burst)) {
    const ibv_gid_entry gid = gid_of(device, address);
    connect_to(sender_.get(), receiver_.get(), gid);
    connect_to(receiver_.get(), sender_.get(), gid);
    for (std::size_t index = 0; index < longest_burst; ++index) post_receive(index);
}

[[gnu::flatten]] void RawLoop::writes(std::size_t count, std::size_t burst) {
    for (std::size_t done = 0; done < count; done += burst) {
        post_burst(IBV_WR_RDMA_WRITE, burst);
        await(1);
    }
}

[[gnu::flatten]] void RawLoop::messages(std::size_t count, std::size_t burst) {
    for (std::size_t done = 0; done < count; done += burst) {
        post_burst(IBV_WR_SEND, burst);
        await(1 + burst);
    }
}

[[gnu::flatten]] void RawLoop::scattered_write(std::span<const Segment> segments) {
    constexpr std::size_t longest_chain = 32;
    std::array<ibv_sge, longest_chain> parts;
    std::array<ibv_send_wr, longest_chain> chain;
    const auto base = reinterpret_cast<std::uintptr_t>(area_.data());
    while (!segments.empty()) {
        const std::size_t count = std::min(segments.size(), longest_chain);
        for (std::size_t index = 0; index < count; ++index) {
            const auto [local, remote, size] = segments[index];
            parts[index] = {base + local, static_cast<std::uint32_t>(size), area_memory_->lkey};
            ibv_send_wr& request = chain[index];
            request.wr_id = 0;
            request.next = &request + 1;
            request.sg_list = &parts[index];
            request.num_sge = 1;
            request.opcode = IBV_WR_RDMA_WRITE;
            request.send_flags = 0;
            request.wr.rdma = {base + remote, area_memory_->rkey};
        }
        chain[count - 1].next = nullptr;
        chain[count - 1].send_flags = IBV_SEND_SIGNALED;
        ibv_send_wr* refused = nullptr;
        require(ibv_post_send(sender_.get(), chain.data(), &refused), "ibv_post_send");
        await(1);
        segments = segments.subspan(count);
    }
}

ibv_sge RawLoop::word(std::size_t index) noexcept {
    return {reinterpret_cast<std::uintptr_t>(&words_[index]), sizeof words_[index], memory_->lkey};
}

void RawLoop::post_burst(ibv_wr_opcode opcode, std::size_t burst) {
    ibv_sge source = word(words_.size() - 1);
    ibv_send_wr request{};
    request.sg_list = &source;
    request.num_sge = 1;
    request.opcode = opcode;
    request.wr.rdma = {word(0).addr, memory_->rkey};
    for (std::size_t left = burst; left > 0; --left) {
        request.send_flags = IBV_SEND_INLINE | (left == 1 ? IBV_SEND_SIGNALED : 0);
        ibv_send_wr* refused = nullptr;
        require(ibv_post_send(sender_.get(), &request, &refused), "ibv_post_send");
    }
}

void RawLoop::post_receive(std::size_t index) {
    ibv_sge destination = word(index);
    ibv_recv_wr request{index, nullptr, &destination, 1};
    ibv_recv_wr* refused = nullptr;
    require(ibv_post_recv(receiver_.get(), &request, &refused), "ibv_post_recv");
}

// The device's own retry count bounds the wait.
void RawLoop::await(std::size_t completions) {
    std::array<ibv_wc, 32> batch;
    while (completions > 0) {
        const int count = ibv_poll_cq(completions_.get(), batch.size(), batch.data());
        require(count < 0 ? EIO : 0, "ibv_poll_cq");
        for (int i = 0; i < count; ++i, --completions) {
            if (batch[i].status != IBV_WC_SUCCESS)
                throw std::runtime_error(ibv_wc_status_str(batch[i].status));
            if (batch[i].opcode == IBV_WC_RECV) post_receive(batch[i].wr_id);
        }
    }
}

}  // namespace belay::bench
