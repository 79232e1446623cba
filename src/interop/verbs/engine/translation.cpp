#include "interop/verbs/engine/translation.hpp"

#include <algorithm>
#include <bit>

namespace belay::detail::verbs {

api::Endpoint to_public(const Endpoint& endpoint) noexcept {
    return {.gid = endpoint.gid,
            .lid = endpoint.lid,
            .outstanding_reads = endpoint.reads_accepted,
            .queue_pair = endpoint.number,
            .first_sequence = endpoint.first_sequence,
            .mtu = static_cast<std::uint32_t>(bytes_in(static_cast<ibv_mtu>(endpoint.mtu)))};
}

Endpoint from_public(const api::Endpoint& peer, const Endpoint& ours) {
    const auto require = [](bool holds, const char* field, std::uint32_t value, const char* rule) {
        if (!holds) raise(Errc::invalid_argument, "Endpoint::{} is {}, but must be {}", field, value, rule);
    };
    constexpr std::uint32_t limit = 1 << 24;
    require(peer.queue_pair > 1 && peer.queue_pair < limit, "queue_pair", peer.queue_pair,
            "2 or more, in 24 bits");
    require(peer.first_sequence < limit, "first_sequence", peer.first_sequence, "24 bits");
    require(peer.mtu == 0 || (std::has_single_bit(peer.mtu) && peer.mtu >= 256 && peer.mtu <= 4096), "mtu",
            peer.mtu, "0, or a power of two from 256 to 4096");
    require(peer.outstanding_reads > 0, "outstanding_reads", 0, "1 or more");
    if (ours.link_layer != IBV_LINK_LAYER_ETHERNET) {
        require(peer.lid != 0, "lid", 0, "the peer's or its router's on InfiniBand");
    } else if (peer.gid == api::Gid{}) {
        raise(Errc::invalid_argument, "Endpoint::gid is all zeros, but RoCE needs the peer's");
    }

    Endpoint endpoint = ours;
    endpoint.gid = peer.gid;
    endpoint.lid = peer.lid;
    endpoint.number = peer.queue_pair;
    endpoint.first_sequence = peer.first_sequence;
    endpoint.reads_accepted =
        static_cast<std::uint8_t>(std::min<unsigned>(peer.outstanding_reads, UINT8_MAX));
    if (peer.mtu != 0) endpoint.mtu = static_cast<std::uint8_t>(encode_mtu(peer.mtu));
    return endpoint;
}

ibv_qp_attr negotiated_path(const CmId& cm_id, const QueuePair& queue_pair, const VerbsOptions& options) {
    ibv_qp_attr path{};
    cm_id.describe_path(path);
    const Settings& settings = queue_pair.settings();
    const auto refuse = [](const char* name, std::size_t wanted, const char* what, std::size_t agreed) {
        refuse_option(name, wanted, fmt::format("librdmacm has agreed on {}{} with the peer", what, agreed));
    };
    if (options.mtu && path.path_mtu > settings.mtu) refuse("mtu", *options.mtu, "", bytes_in(path.path_mtu));
    if (options.gid_index && path.ah_attr.is_global != 0 && path.ah_attr.grh.sgid_index != options.gid_index)
        refuse("gid_index", *options.gid_index, "", path.ah_attr.grh.sgid_index);
    if (options.partition_key && path.pkey_index != settings.partition_index)
        refuse("partition_key", *options.partition_key, "the one at index ", path.pkey_index);
    path.max_rd_atomic = std::min(path.max_rd_atomic, settings.outstanding_reads);
    path.max_dest_rd_atomic = std::min(path.max_dest_rd_atomic, settings.outstanding_reads);
    return path;
}

api::QueuePairState state_of(const QueuePair& queue_pair, std::size_t completion_queue_depth) {
    using Stage = api::QueuePairState::Stage;
    const Route& route = queue_pair.route();
    const ibv_qp_attr now = queue_pair.query();
    api::QueuePairState state{.stage = Stage::unconnected,
                              .device = route.device->name(),
                              .port = route.gid.port_num,
                              .gid_index = route.gid.gid_index,
                              .number = queue_pair.get()->qp_num,
                              .send_queue_depth = queue_pair.settings().sends,
                              .receive_queue_depth = queue_pair.settings().receives,
                              .completion_queue_depth = completion_queue_depth,
                              .scatter_entries = queue_pair.settings().scatter_entries,
                              .inline_size = queue_pair.inline_size()};
    if (now.qp_state == IBV_QPS_INIT) return state;

    state.stage = now.qp_state == IBV_QPS_RTS ? Stage::connected : Stage::failed;
    state.peer_number = now.dest_qp_num;
    state.send_sequence = now.sq_psn;
    state.receive_sequence = now.rq_psn;
    state.outstanding_reads = now.max_rd_atomic;
    state.peer_outstanding_reads = now.max_dest_rd_atomic;
    state.ack_timeout = decode_ack_timeout(now.timeout);
    state.retry_count = now.retry_cnt;
    state.rnr_retry_count = now.rnr_retry;
    state.rnr_timer = decode_rnr_timer(now.min_rnr_timer);
    state.mtu = bytes_in(now.path_mtu);
    state.partition_key = route.device->partition_key(state.port, now.pkey_index);
    state.service_level = now.ah_attr.sl;
    if (now.ah_attr.is_global == 0) return state;
    state.gid_index = now.ah_attr.grh.sgid_index;
    state.traffic_class = now.ah_attr.grh.traffic_class;
    state.flow_label = now.ah_attr.grh.flow_label;
    state.hop_limit = now.ah_attr.grh.hop_limit;
    return state;
}

ibv_wr_opcode opcode_of(const WorkRequest& request) noexcept {
    switch (request.opcode) {
        case Opcode::send: return request.immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
        case Opcode::write: return request.immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
        case Opcode::read: return IBV_WR_RDMA_READ;
        case Opcode::fetch_add: return IBV_WR_ATOMIC_FETCH_AND_ADD;
        case Opcode::compare_exchange: break;
    }
    return IBV_WR_ATOMIC_CMP_AND_SWP;
}

Error failure_of(ibv_wc_status status, bool is_receive, const std::string& device) {
    if (is_receive && status == IBV_WC_LOC_LEN_ERR)
        return {Errc::too_large, "the peer sent more than fits in the buffer that was posted"};
    switch (status) {
        case IBV_WC_REM_ACCESS_ERR:
            return {Errc::access_denied,
                    "the peer's device refused a key, or the range or access asked with it"};
        case IBV_WC_REM_INV_REQ_ERR:
        case IBV_WC_REM_OP_ERR:
            return {Errc::protocol_error,
                    "the peer's device refused a request, such as a send that is longer than its receive"};
        case IBV_WC_RNR_RETRY_EXC_ERR:
            return {Errc::timed_out,
                    "the peer posted no receive within Options::verbs.rnr_retry_count tries"};
        case IBV_WC_RETRY_EXC_ERR: return {Errc::peer_lost, "the peer's device does not answer"};
        case IBV_WC_WR_FLUSH_ERR:
            return {Errc::peer_lost, "the queue pair failed, as it does when the peer uses a wrong key"};
        default: return failure(Errc::device_error, "{} reports: {}", device, ibv_wc_status_str(status));
    }
}

}  // namespace belay::detail::verbs
