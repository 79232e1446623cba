#pragma once

#include "layers/rpc/callee.hpp"

namespace belay::detail::rpc {

/// All the life of a call that was admitted: fetching what was lent, the handler, and the reply.
/// `call` points into `message`, and both last until the task first suspends.
Task<> answer(Callee& callee, const Service::Method& method, const Envelope& call, const Message& message);

/// Ends a connection on which not even this can be sent, as its caller would wait for ever.
Task<> send_failure(Connection connection, CallId id, Error error);

}  // namespace belay::detail::rpc
