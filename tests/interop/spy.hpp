// Stands between the `verbs` module and libibverbs, for what Soft-RoCE neither reports nor does.
#pragma once

#include <infiniband/verbs.h>

#include <optional>

namespace belay::test {

struct Spy {
    ibv_qp* newest = nullptr;
    ibv_qp_cap capacities{};  ///< As they were asked of it.
    ibv_qp_attr receiving{};  ///< Of the last move to RTR,
    ibv_qp_attr sending{};    ///< and to RTS.
    /// Takes the place of the next event that a device reports.
    std::optional<ibv_async_event> forged;
};

inline Spy spy;

}  // namespace belay::test
