// Between the types of raw connections and those of libibverbs.
#pragma once

#include "drivers/verbs/queue_pair.hpp"
#include "interop/verbs/queues.hpp"

namespace belay::detail::verbs {

api::Endpoint to_public(const Endpoint& endpoint) noexcept;
/// What `peer` does not say is taken to be as at `ours`. Throws `invalid_argument`, naming the field.
Endpoint from_public(const api::Endpoint& peer, const Endpoint& ours);
/// The path that librdmacm has agreed on. Throws `unsupported` if an option asks for another.
ibv_qp_attr negotiated_path(const Rendezvous& rendezvous, const QueuePair& queue_pair,
                            const VerbsOptions& options);
api::QueuePairState state_of(const QueuePair& queue_pair, std::size_t completion_queue_depth);

ibv_wr_opcode opcode_of(const Order& order) noexcept;
Error failure_of(ibv_wc_status status, bool is_receive, const std::string& device);

}  // namespace belay::detail::verbs
