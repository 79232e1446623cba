#include "transport/verbs/queue_pair.hpp"

#include "base/failure.hpp"
#include "base/random.hpp"

#include <algorithm>
#include <bit>

namespace belay::detail::verbs {

namespace {

constexpr int most_reads_in_flight = 16;
constexpr std::uint8_t ack_timeout = 15;  // 4.096 µs << 15, or 134 ms
constexpr std::uint8_t most_retries = 7;
constexpr std::uint8_t hop_limit = 64;
constexpr std::uint32_t sequence_mask = 0xffffff;

std::uint8_t reads_within(int device_limit) {
    return static_cast<std::uint8_t>(std::clamp(device_limit, 1, most_reads_in_flight));
}

}  // namespace

QueuePair::QueuePair(Route route, ibv_cq* completions, const VerbsOptions& options, std::size_t receives)
    : route_(std::move(route)) {
    const Device& device = *route_.device;
    // No verb tells how much a device can send inline.
    for (const std::uint32_t wanted : {256U, 64U, 0U}) {
        ibv_qp_init_attr wish{};
        wish.send_cq = wish.recv_cq = completions;
        wish.cap = {static_cast<std::uint32_t>(options.send_queue_depth),
                    static_cast<std::uint32_t>(receives), 1, 1, wanted};
        wish.qp_type = IBV_QPT_RC;
        queue_pair_.reset(ibv_create_qp(device.domain(), &wish));
        inline_size_ = wanted;
        if (queue_pair_) break;
    }
    if (!queue_pair_) device_failure(device.name(), "make a queue pair").raise();

    ibv_qp_attr attributes{};
    attributes.port_num = static_cast<std::uint8_t>(route_.gid.port_num);
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    if (device.has_atomics()) attributes.qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC;
    move_to(IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

    endpoint_ = {.gid = std::bit_cast<decltype(Endpoint::gid)>(route_.gid.gid),
                 .number = queue_pair_->qp_num,
                 .first_sequence = random_value<std::uint32_t>() & sequence_mask,
                 .receive_slots = static_cast<std::uint32_t>(options.receive_queue_depth),
                 .lid = route_.port.lid,
                 .link_layer = route_.port.link_layer,
                 .gid_type = static_cast<std::uint8_t>(route_.gid.gid_type),
                 .mtu = static_cast<std::uint8_t>(route_.port.active_mtu),
                 .reads_accepted = reads_within(device.attributes().max_qp_rd_atom),
                 .has_atomics = device.has_atomics(),
                 .unused = 0};
}

std::size_t QueuePair::connect(const Endpoint& peer) {
    if (peer.link_layer != endpoint_.link_layer || peer.gid_type != endpoint_.gid_type) {
        raise(Errc::unsupported, "the two devices do not share InfiniBand or a version of RoCE");
    }
    const auto mtu = static_cast<ibv_mtu>(std::clamp<std::uint8_t>(peer.mtu, IBV_MTU_256, endpoint_.mtu));
    constexpr std::size_t subnet_prefix = 8;
    const bool same_subnet =
        endpoint_.link_layer != IBV_LINK_LAYER_ETHERNET &&
        std::equal(peer.gid.begin(), peer.gid.begin() + subnet_prefix, endpoint_.gid.begin());

    ibv_qp_attr attributes{};
    attributes.path_mtu = mtu;
    attributes.dest_qp_num = peer.number;
    attributes.rq_psn = peer.first_sequence & sequence_mask;
    attributes.max_dest_rd_atomic = endpoint_.reads_accepted;
    attributes.min_rnr_timer = 12;  // 0.64 ms; credits keep it from ever running
    attributes.ah_attr.port_num = static_cast<std::uint8_t>(route_.gid.port_num);
    attributes.ah_attr.dlid = peer.lid;
    attributes.ah_attr.is_global = same_subnet ? 0 : 1;
    attributes.ah_attr.grh.dgid = std::bit_cast<ibv_gid>(peer.gid);
    attributes.ah_attr.grh.sgid_index = static_cast<std::uint8_t>(route_.gid.gid_index);
    attributes.ah_attr.grh.hop_limit = hop_limit;
    move_to(IBV_QPS_RTR, attributes,
            IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                IBV_QP_MIN_RNR_TIMER);

    attributes.sq_psn = endpoint_.first_sequence;
    attributes.timeout = ack_timeout;
    attributes.retry_cnt = attributes.rnr_retry = most_retries;
    attributes.max_rd_atomic =
        reads_within(std::min<int>(peer.reads_accepted, route_.device->attributes().max_qp_init_rd_atom));
    move_to(IBV_QPS_RTS, attributes,
            IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    return std::size_t{128} << mtu;
}

void QueuePair::halt() noexcept {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    if (queue_pair_) ibv_modify_qp(get(), &attributes, IBV_QP_STATE);
}

void QueuePair::move_to(ibv_qp_state state, ibv_qp_attr attributes, int mask) {
    attributes.qp_state = state;
    if (const int status = ibv_modify_qp(get(), &attributes, mask | IBV_QP_STATE)) {
        device_failure(route_.describe(), "connect a queue pair", status).raise();
    }
}

}  // namespace belay::detail::verbs
