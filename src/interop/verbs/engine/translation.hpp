// Translates between the types of raw connections and those of libibverbs.
#pragma once

#include "base/failure.hpp"
#include "drivers/verbs/queue_pair.hpp"
#include "interop/verbs/raw_queue_pair.hpp"

namespace belay::detail::verbs {

std::vector<api::DeviceInfo> list_devices();

api::Endpoint to_public(const Endpoint& endpoint) noexcept;
/// Takes what `peer` does not say from `ours`. Throws `invalid_argument`, naming the field.
Endpoint from_public(const api::Endpoint& peer, const Endpoint& ours);
/// Returns the path that librdmacm has agreed on. Throws `unsupported` if an option asks for another.
ibv_qp_attr negotiated_path(const CmId& cm_id, const QueuePair& queue_pair, const VerbsOptions& options);
api::QueuePairState state_of(const QueuePair& queue_pair, std::size_t completion_queue_depth);

ibv_wr_opcode opcode_of(const WorkRequest& request) noexcept;
Error failure_of(ibv_wc_status status, bool is_receive, const std::string& device);

}  // namespace belay::detail::verbs
