#include "drivers/verbs/queue_pair.hpp"

#include "base/failure.hpp"
#include "base/random.hpp"

#include <algorithm>
#include <bit>

namespace belay::detail::verbs {

namespace {

constexpr std::uint8_t usual_hop_limit = 64;
constexpr std::uint32_t sequence_mask = 0xffffff;
constexpr std::size_t subnet_prefix_size = 8;

}  // namespace

QueuePair::QueuePair(Route route, ibv_cq* completions, const VerbsOptions& options, const Settings& settings,
                     ibv_srq* shared_receives)
    : route_(std::move(route)), options_(options), settings_(settings) {
    const Device& device = *route_.device;
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions;
    wanted.srq = shared_receives;
    wanted.cap.max_send_wr = static_cast<std::uint32_t>(settings_.sends);
    wanted.cap.max_send_sge = static_cast<std::uint32_t>(settings_.scatter_entries);
    wanted.cap.max_recv_wr = shared_receives != nullptr ? 0 : static_cast<std::uint32_t>(settings_.receives);
    wanted.cap.max_recv_sge = shared_receives != nullptr ? 0 : 1;
    wanted.qp_type = IBV_QPT_RC;
    create(wanted);

    ibv_qp_attr attributes{};
    attributes.port_num = static_cast<std::uint8_t>(route_.gid.port_num);
    attributes.pkey_index = settings_.partition_index;
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    if (device.has_atomics()) attributes.qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC;
    move_to(IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

    endpoint_ = {
        .gid = std::bit_cast<decltype(Endpoint::gid)>(route_.gid.gid),
        .number = queue_pair_->qp_num,
        .first_sequence = options.first_sequence.value_or(random_value<std::uint32_t>() & sequence_mask),
        .receive_slots = static_cast<std::uint32_t>(options.receive_queue_depth),
        .lid = route_.port.lid,
        .link_layer = route_.port.link_layer,
        .gid_type = static_cast<std::uint8_t>(route_.gid.gid_type),
        .mtu = static_cast<std::uint8_t>(settings_.mtu),
        .reads_accepted = settings_.outstanding_reads,
        .has_atomics = device.has_atomics(),
        .needs_gid = route_.port.link_layer == IBV_LINK_LAYER_INFINIBAND &&
                     (route_.port.flags & IBV_QPF_GRH_REQUIRED) != 0};
}

// No verb tells how much a device can send inline, so the only way to learn it is to ask for it. Some devices
// refuse too much, and others grant less.
void QueuePair::create(ibv_qp_init_attr attributes) {
    const std::string& device = route_.device->name();
    const std::optional<std::size_t> wanted = options_.inline_size;
    const bool made =
        wanted ? try_create(attributes, *wanted) : try_create(attributes, 256) || try_create(attributes, 64);
    if (!made && !try_create(attributes, 0)) device_failure(device, "make a queue pair").raise();
    if (!wanted || inline_size_ == *wanted) return;

    std::size_t possible = inline_size_;
    for (std::size_t impossible = *wanted; !made && impossible - possible > 1;) {
        const std::size_t middle = (possible + impossible) / 2;
        (try_create(attributes, middle) ? possible : impossible) = middle;
    }
    refuse_option("inline_size", *wanted, fmt::format("{} allows at most {}", device, possible));
}

bool QueuePair::try_create(ibv_qp_init_attr attributes, std::size_t inline_size) {
    if (!route_.device->can_send_inline()) inline_size = 0;
    attributes.cap.max_inline_data = static_cast<std::uint32_t>(inline_size);
    queue_pair_.reset(ibv_create_qp(route_.device->domain(), &attributes));
    inline_size_ = std::min<std::size_t>(inline_size, attributes.cap.max_inline_data);
    return queue_pair_ != nullptr;
}

ibv_qp_attr QueuePair::path_to(const Endpoint& peer) const {
    if (peer.link_layer != endpoint_.link_layer || peer.gid_type != endpoint_.gid_type)
        raise(Errc::unsupported, "the two devices do not share InfiniBand or a version of RoCE");
    // Within an InfiniBand subnet the LID is enough, unless an option or a virtual function needs the GID.
    const bool has_gid = peer.gid != decltype(peer.gid){};
    const bool needs_gid =
        endpoint_.link_layer == IBV_LINK_LAYER_ETHERNET || endpoint_.needs_gid != 0 || peer.needs_gid != 0 ||
        !std::equal(peer.gid.begin(), peer.gid.begin() + subnet_prefix_size, endpoint_.gid.begin()) ||
        options_.traffic_class || options_.flow_label || options_.hop_limit;

    ibv_qp_attr path{};
    path.pkey_index = settings_.partition_index;
    path.path_mtu = static_cast<ibv_mtu>(std::clamp<std::uint8_t>(peer.mtu, IBV_MTU_256, endpoint_.mtu));
    path.dest_qp_num = peer.number;
    path.rq_psn = peer.first_sequence & sequence_mask;
    path.sq_psn = endpoint_.first_sequence;
    path.max_dest_rd_atomic = endpoint_.reads_accepted;
    path.max_rd_atomic = std::min(std::max<std::uint8_t>(peer.reads_accepted, 1), endpoint_.reads_accepted);
    path.ah_attr.port_num = static_cast<std::uint8_t>(route_.gid.port_num);
    path.ah_attr.dlid = peer.lid;
    path.ah_attr.is_global = has_gid && needs_gid ? 1 : 0;
    path.ah_attr.grh.dgid = std::bit_cast<ibv_gid>(peer.gid);
    path.ah_attr.grh.sgid_index = static_cast<std::uint8_t>(route_.gid.gid_index);
    path.ah_attr.grh.hop_limit = usual_hop_limit;
    return path;
}

void QueuePair::connect(ibv_qp_attr path) {
    label_packets(path.ah_attr);
    path.min_rnr_timer = settings_.rnr_timer;
    move_to(IBV_QPS_RTR, path,
            IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    check_hop_limit();

    path.timeout = settings_.ack_timeout;
    path.retry_cnt = static_cast<std::uint8_t>(options_.retry_count);
    path.rnr_retry = settings_.rnr_retry_count;
    move_to(IBV_QPS_RTS, path,
            IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void QueuePair::label_packets(ibv_ah_attr& address) const {
    ibv_global_route& header = address.grh;
    address.sl = static_cast<std::uint8_t>(options_.service_level.value_or(address.sl));
    header.traffic_class = static_cast<std::uint8_t>(options_.traffic_class.value_or(header.traffic_class));
    header.flow_label = options_.flow_label.value_or(header.flow_label);
    header.hop_limit = static_cast<std::uint8_t>(options_.hop_limit.value_or(header.hop_limit));
    if (address.is_global == 0 && (options_.traffic_class || options_.flow_label || options_.hop_limit)) {
        raise(Errc::unsupported,
              "Options::verbs.traffic_class, flow_label and hop_limit need a path by GID, and this one is by "
              "LID");
    }
}

// On RoCE, Linux replaces it with that of the IP route, and reports success.
void QueuePair::check_hop_limit() const {
    if (!options_.hop_limit) return;
    if (const unsigned actual = query().ah_attr.grh.hop_limit; actual != *options_.hop_limit) {
        refuse_option(
            "hop_limit", *options_.hop_limit,
            fmt::format("the kernel uses the IP route's, {}; set `hoplimit` with `ip route`", actual));
    }
}

ibv_qp_attr QueuePair::query() const {
    constexpr int all = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_TIMEOUT |
                        IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_RQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER | IBV_QP_SQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_DEST_QPN;
    ibv_qp_attr attributes{};
    ibv_qp_init_attr unused{};
    if (const int status = ibv_query_qp(get(), &attributes, all, &unused))
        device_failure(route_.device->name(), "query a queue pair", status).raise();
    return attributes;
}

bool QueuePair::halt() noexcept {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    return !queue_pair_ || is_gone(ibv_modify_qp(get(), &attributes, IBV_QP_STATE));
}

void QueuePair::move_to(ibv_qp_state state, ibv_qp_attr attributes, int mask) {
    attributes.qp_state = state;
    if (const int status = ibv_modify_qp(get(), &attributes, mask | IBV_QP_STATE))
        device_failure(route_.describe(), "connect a queue pair", status).raise();
}

}  // namespace belay::detail::verbs
